"""`History`: the public query interface of a store."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Self

from sqlalchemy import Connection, Row

from evalr_tracing._model.errors import ConfigError, suggest_name
from evalr_tracing._model.sampling import split_bucket
from evalr_tracing._model.scores import Score, ns_to_datetime
from evalr_tracing._privacy.labels import normalize_label
from evalr_tracing._runtime import state
from evalr_tracing._store import aggregates, health, schema, score_queries, trace_queries
from evalr_tracing._store.filters import NO_FILTER, Filter, prefetch_search_matches
from evalr_tracing._store.location import Location
from evalr_tracing._store.read_only import ReadOnlyStore
from evalr_tracing._store.rows import row_to_score
from evalr_tracing.queries import reports
from evalr_tracing.queries.results import (
    Agreement,
    BudgetUsage,
    Comparison,
    FailureSummary,
    Page,
    QueueStatus,
    Report,
    ScoreWithCase,
    Summary,
    Thread,
    Trace,
    Worker,
)
from evalr_tracing.queries.subjects import attach_cases, load_thread, load_trace
lazy from evalr_tracing._runtime.settings import Settings, load_fallback_settings, load_settings

LISTABLE_FIELDS = ("collection", "metric", "environment", "release", "tag", "level")
_STREAM_PAGE_SIZE = 500


class NotFound(ConfigError):
    """An id or a filter value does not exist in the store."""


class History:
    """Queries `store`, which defaults to the store in the settings. Never creates a store.

    Instances are thread-safe. Use a `with` block, or call `close`.
    """

    def __init__(self, store: str | os.PathLike[str] | None = None) -> None:
        self.location = self._settings.location if store is None else Location.parse(store)
        self._store = ReadOnlyStore(self.location, busy_timeout=10)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._store.close()

    def exists(self) -> bool:
        """Return whether the store exists. A missing store is queried as an empty one."""
        return self._store.exists()

    def size(self) -> int:
        """Return the store's size in bytes."""
        return self._store.get_size() if self.exists() else 0

    def is_full(self) -> bool:
        """Return whether the store exceeds the `max_store_size` that the application last used."""
        with self._store.begin_read() as db:
            limit = health.load_max_store_size(db)
        return self.size() > (self._settings.max_store_size if limit is None else limit)

    def extent(self) -> tuple[datetime, datetime] | None:
        """Return the timestamps of the oldest and newest scores, or None if there are none."""
        with self._store.begin_read() as db:
            first, last = aggregates.get_time_extent(db)
        return (ns_to_datetime(first), ns_to_datetime(last)) if first and last else None

    def values(self, field: str) -> list[str]:
        """Return the stored values of a `Filter` field, the most recently introduced first."""
        if field not in LISTABLE_FIELDS:
            hint = suggest_name(field, LISTABLE_FIELDS)
            raise ConfigError(f"Cannot list the values of field={field!r}. {hint}")
        with self._store.begin_read() as db:
            return aggregates.list_field_values(db, field)

    def check(self, score_filter: Filter) -> None:
        """Raise `NotFound`, suggesting the closest stored value, for an unknown filter value."""
        for field in LISTABLE_FIELDS:
            if field == "level" or (value := getattr(score_filter, field)) is None:
                continue
            field_filter = replace(NO_FILTER, **{field: value})
            with self._store.begin_read() as db:
                has_rows = aggregates.has_matching_rows(db, field_filter)
            if not has_rows and not self.not_judged(field_filter, limit=1):
                known = self.values(field)
                hint = suggest_name(value, known) if known else "The store has none."
                raise NotFound(f"Unknown {field} {value!r}. {hint}")

    def report(self, score_filter: Filter = NO_FILTER) -> Report:
        """Return the summaries, the worst failing scores and the reasons for missing scores."""
        with self._connect_for_aggregation(score_filter) as db:
            return reports.build_report(db, score_filter)

    def summaries(self, score_filter: Filter = NO_FILTER) -> list[Summary]:
        """Return one summary for each collection and metric."""
        with self._connect_for_aggregation(score_filter) as db:
            return reports.summarize_scores(db, score_filter)

    def series(
        self, score_filter: Filter = NO_FILTER, bucket: timedelta = timedelta(days=1)
    ) -> list[Summary]:
        """Return summaries for each time bucket that has scores. Buckets are aligned to UTC."""
        if bucket < timedelta(seconds=1):
            raise ConfigError(f"bucket must be at least 1 second, got {bucket}.")
        with self._connect_for_aggregation(score_filter) as db:
            return reports.summarize_scores(db, score_filter, round(bucket.total_seconds()) * 10**9)

    def compare(
        self, before: str, after: str, score_filter: Filter = NO_FILTER
    ) -> list[Comparison]:
        """Compare each metric's pass rate between the releases `before` and `after`."""
        for release in (before, after):
            self.check(Filter(release=release))
        with self._connect_for_aggregation(replace(score_filter, release=None)) as db:
            return reports.compare_releases(db, score_filter, before, after)

    def scores(self, score_filter: Filter = NO_FILTER, *, failed: bool = False) -> Iterator[Score]:
        """Stream the matching scores, newest first. With `failed`, only the failing ones."""
        for rows in self._iterate_pages(score_filter, failed):
            yield from map(row_to_score, rows)

    def judged(
        self, score_filter: Filter = NO_FILTER, *, failed: bool = False
    ) -> Iterator[ScoreWithCase]:
        """Stream the same scores as `scores`, each with its case."""
        for rows in self._iterate_pages(score_filter, failed):
            with self._store.begin_read() as db:
                page = attach_cases(db, rows)
            yield from page

    def cases(
        self, score_filter: Filter = NO_FILTER, *, failed: bool = False
    ) -> Iterator[list[ScoreWithCase]]:
        """Stream the results of `judged`, grouped into one list for each stored case."""
        for rows in self._iterate_pages(score_filter, failed):
            by_case = defaultdict(list)
            with self._store.begin_read() as db:
                related = score_queries.list_subject_scores(db, score_filter, rows, failed=failed)
                for judged in attach_cases(db, related):
                    by_case[judged.case_id].append(judged)
            # Each case is yielded with the page of its newest score, so no state spans pages.
            page_ids = {row.id for row in rows}
            for group in by_case.values():
                if group[0].case and group[0].score.id in page_ids:
                    yield group

    def page(
        self,
        score_filter: Filter = NO_FILTER,
        *,
        failed: bool = False,
        limit: int = 50,
        after: str | None = None,
    ) -> Page:
        """Return one page of `judged`. Pass its `next` cursor as `after` for the following page."""
        if limit < 1:
            raise ConfigError(f"limit must be at least 1, got {limit}.")
        with self._store.begin_read() as db:
            rows = score_queries.list_newest_scores(
                db, score_filter, failed=failed, limit=limit + 1, after=_parse_cursor(after)
            )
            last = rows[limit - 1] if len(rows) > limit else None
            return Page(attach_cases(db, rows[:limit]), f"{last.time}.{last.id}" if last else None)

    def worst(self, score_filter: Filter = NO_FILTER, limit: int = 5) -> list[ScoreWithCase]:
        """Return the failing scores with the lowest values. Ties are ordered newest first."""
        with self._store.begin_read() as db:
            return attach_cases(db, score_queries.list_lowest_failures(db, score_filter, limit))

    def score(self, score_id: str) -> ScoreWithCase:
        with self._store.begin_read() as db:
            if rows := score_queries.find_rows(db, schema.scores.c.id, normalize_label(score_id)):
                return attach_cases(db, rows)[0]
        raise NotFound(f"No score has the id {score_id!r}.")

    def trace(self, trace_id: str) -> Trace:
        """Return the trace identified by a trace id, a span id, or a unique prefix of either."""
        hex_id = trace_id.strip().lower().removeprefix("0x").replace("-", "")
        if not re.fullmatch(r"[0-9a-f]{1,32}", hex_id):
            raise NotFound(f"{trace_id!r} is not a trace id, which has up to 32 hex digits.")
        with self._store.begin_read() as db:
            matches = trace_queries.find_trace_ids(db, hex_id, limit=3)
            if len(matches) == 1:
                return load_trace(db, matches[0])
        if matches:
            raise NotFound(f"{trace_id!r} matches several traces, such as {', '.join(matches)}.")
        cause = self._explain_missing_store() or self._explain_sampling(hex_id)
        raise NotFound(f"No trace or span has the id {trace_id!r}.{cause}")

    def thread(self, thread_id: str) -> Thread:
        with self._store.begin_read() as db:
            if thread := load_thread(db, normalize_label(thread_id)):
                return thread
        raise NotFound(f"No thread has the id {thread_id!r}.{self._explain_missing_store()}")

    def not_judged(
        self, score_filter: Filter = NO_FILTER, limit: int = reports.MAX_FAILURE_REASONS
    ) -> list[FailureSummary]:
        """Return the reasons for missing scores, the most frequent first."""
        with self._store.begin_read() as db:
            return reports.summarize_failures(db, score_filter, limit)

    def backlog(self) -> list[QueueStatus]:
        with self._store.begin_read() as db:
            # A work item's id starts with its creation time in hexadecimal.
            return [
                QueueStatus(queue, count, running, ns_to_datetime(int(oldest[:16], 16)))
                for queue, count, running, oldest in health.count_queued_work(db)
            ]

    def workers(self) -> list[Worker]:
        """Return the workers that have a recent heartbeat."""
        with self._store.begin_read() as db:
            rows = health.list_live_workers(db)
        return [Worker(r.host.partition(" ")[0], r.pid, ns_to_datetime(r.beat)) for r in rows]

    def spending(self) -> list[BudgetUsage]:
        """Return each recorded budget's latest limits and its usage in the current period."""
        with self._store.begin_read() as db:
            return reports.load_budget_usage(db)

    def agreement(self, score_filter: Filter = NO_FILTER) -> list[Agreement]:
        """Return the human review counts for each evaluator and metric."""
        with self._store.begin_read() as db:
            agreements = [Agreement(*row) for row in aggregates.count_reviews(db, score_filter)]
        return sorted(agreements, key=lambda item: (item.evaluator or "", item.metric))

    @contextmanager
    def _connect_for_aggregation(self, score_filter: Filter) -> Iterator[Connection]:
        with self._store.begin_read() as db:
            prefetch_search_matches(db, score_filter)
            yield db

    def _iterate_pages(self, score_filter: Filter, failed: bool) -> Iterator[Sequence[Row[Any]]]:
        """Use one transaction for each page, so that a slow consumer blocks no checkpoint."""
        after = None
        while True:
            with self._store.begin_read() as db:
                rows = score_queries.list_newest_scores(
                    db, score_filter, failed=failed, limit=_STREAM_PAGE_SIZE, after=after
                )
            yield rows
            if len(rows) < _STREAM_PAGE_SIZE:
                return
            after = rows[-1].time, rows[-1].id

    @cached_property
    def _settings(self) -> Settings:
        try:
            return state.runtime.settings if state.runtime else load_settings()
        except ConfigError:
            return load_fallback_settings()  # the application falls back to the same store

    def _explain_missing_store(self) -> str:
        return "" if self.exists() else f" There is no store at {self.location}."

    def _explain_sampling(self, hex_id: str) -> str:
        if len(hex_id) < 32:
            return ""
        bucket, rate = split_bucket(hex_id, self._settings.salt), self._settings.sample_rate
        if bucket >= rate:
            return f" It is not sampled: its bucket is {bucket:.4f} and sample_rate is {rate:g}."
        return f" It would not be sampled at a sample_rate of {bucket:.4f} or less."


def _parse_cursor(after: str | None) -> score_queries.PageCursor | None:
    if not after:
        return None
    if not (parts := re.fullmatch(r"([0-8]?[0-9]{1,18})\.([ -~]+)", after)):
        raise NotFound(f"Invalid pagination cursor after={after!r}. Pass Page.next of a page.")
    return int(parts[1]), parts[2]
