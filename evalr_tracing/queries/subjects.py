"""Assemble a trace or a thread from its rows."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Connection, Row

from evalr_tracing._model.records import Fields
from evalr_tracing._model.scores import ns_to_datetime
from evalr_tracing._store import schema, score_queries, trace_queries
from evalr_tracing._store.rows import row_to_score
from evalr_tracing._store.texts import load_objects
from evalr_tracing._store.threads import load_messages
from evalr_tracing.queries.results import (
    FailureSummary,
    Message,
    ScoreWithCase,
    Span,
    Thread,
    Trace,
)


def attach_cases(db: Connection, rows: Sequence[Row[Any]]) -> list[ScoreWithCase]:
    case_rows, reviews = score_queries.load_cases(db, rows), score_queries.load_reviews(db, rows)
    cases = {key: from_json(content) for key, content in dict(case_rows).items() if content}
    return [
        ScoreWithCase(
            row_to_score(row),
            cases.get(key),
            key,
            row.user_id,
            _parse_tags(row.tags),
            reviews.get(row.id),
        )
        for row, (key, _) in zip(rows, case_rows, strict=True)
    ]


def load_trace(db: Connection, trace_id: str) -> Trace:
    traces = trace_queries.load_root_rows(db, trace_id)
    scores = score_queries.find_rows(db, schema.scores.c.trace_id, trace_id)
    misses = score_queries.find_rows(db, schema.misses.c.trace_id, trace_id)
    rows = [*traces, *scores, *misses]
    root_keys = sorted({row.root for row in rows if row.root})
    spans = trace_queries.load_span_rows(db, root_keys)
    tree = _SpanTree(spans, load_objects(db, spans))
    for row, judged in zip(scores, attach_cases(db, scores), strict=True):
        tree.find_or_add_span(row).scores.append(judged)
    for row in misses:
        tree.find_or_add_span(row).misses.append(_row_to_failure(row))

    def get_first_value(column: str) -> Any:
        return next(filter(None, (getattr(row, column, None) for row in rows)), None)

    return Trace(
        trace_id,
        sorted(tree.roots, key=lambda root: root.started),
        traces[0].name if traces else None,
        get_first_value("thread_id"),
        get_first_value("user_id"),
        get_first_value("environment"),
        get_first_value("release"),
        _parse_tags(get_first_value("tags") or "[]"),
        load_objects(db, traces[:1])[0] if traces else {},
    )


def load_thread(db: Connection, thread_id: str) -> Thread | None:
    turns = trace_queries.load_turn_rows(db, thread_id)
    rows = score_queries.find_rows(db, schema.scores.c.thread_id, thread_id)
    misses = score_queries.find_rows(db, schema.misses.c.thread_id, thread_id)
    if not (turns or rows or misses):
        return None
    messages = []
    for turn, turn_messages in zip(turns, load_messages(db, turns), strict=True):
        for fields in turn_messages:
            role, text = fields.pop("role"), fields.pop("content")
            messages.append(
                Message(role, text, turn.trace_id, ns_to_datetime(turn.started), fields)
            )
    scores = attach_cases(db, rows)
    return Thread(
        thread_id,
        next(filter(None, (row.user_id for row in (*turns, *rows, *misses))), None),
        messages,
        [judged for judged in scores if judged.score.level == "thread"],
        [judged for judged in scores if judged.score.level != "thread"],
        [_row_to_failure(row) for row in misses if row.level == "thread"],
    )


class _SpanTree:
    def __init__(self, rows: Sequence[Row[Any]], contents: Sequence[Fields]) -> None:
        self.roots: list[Span] = []
        self._by_key = {
            row.key: _row_to_span(row, content) for row, content in zip(rows, contents, strict=True)
        }
        key_by_span_id = {(row.root, row.span_id): row.key for row in rows}
        for row in rows:
            # The parent may be a span of another library, which is not stored.
            parent_key = key_by_span_id.get((row.root, row.parent_id), row.root)
            self._attach_span(row.key, parent_key, row.root)

    def find_or_add_span(self, row: Row[Any]) -> Span:
        """Return the span of a score or failure row, adding a placeholder if it is not stored."""
        key = row.subject_key
        if row.root is None and row.level == "trace" and self.roots:  # feedback has no root
            return self.roots[0]
        if key not in self._by_key:
            span_id, started = row.span_id or row.subject, ns_to_datetime(row.time)
            self._by_key[key] = Span(span_id, row.level, "", started, is_stored=False)
            self._attach_span(key, row.root, row.root)
        return self._by_key[key]

    def _attach_span(self, key: str, parent: str | None, root: str | None) -> None:
        has_parent = key not in (root, parent) and parent in self._by_key
        siblings = self._by_key[str(parent)].children if has_parent else self.roots
        siblings.append(self._by_key[key])


def _row_to_span(row: Row[Any], content: Fields) -> Span:
    started, seconds = ns_to_datetime(row.started), (row.ended - row.started) / 1e9
    if content.keys() & {"model", "input_tokens", "output_tokens"}:
        content.setdefault("cost", None)  # a model call without a stored cost has an unknown one
    return Span(row.span_id, row.name, row.kind, started, seconds, row.status, content)


def _row_to_failure(row: Row[Any]) -> FailureSummary:
    return FailureSummary(
        row.collection, row.name, row.status, row.reason, 1, ns_to_datetime(row.time)
    )


def _parse_tags(stored: str) -> tuple[str, ...]:
    return tuple(from_json(stored))
