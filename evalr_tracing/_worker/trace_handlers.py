"""Handle the commands that carry a trace: mask its content, and write rows and jobs."""

import time
from collections.abc import Mapping
from contextlib import suppress
from unicodedata import is_normalized

from pydantic_core import to_json

from evalr_tracing._ingest.cases import build_turn_messages, complete_case
from evalr_tracing._ingest.details import complete_details
from evalr_tracing._logging import INTERNAL_ERROR_REASON, log_internal_error, log_once
from evalr_tracing._model.errors import EvaluationError, SanitizedError
from evalr_tracing._model.records import CollectionRequest, SpanRecord, TraceRecord, take_all
from evalr_tracing._model.sampling import split_bucket
from evalr_tracing._model.scores import Subject
from evalr_tracing._model.text import compose_accents
from evalr_tracing._privacy.masking import Masker
from evalr_tracing._store.batch import FailureKey, OwnerRow, SpanRow, TraceRow, TurnRow
from evalr_tracing._store.database import StoreError
from evalr_tracing._store.schema import DISCARDED_MESSAGES
from evalr_tracing._worker.config import WorkerConfig
from evalr_tracing._worker.evaluation_queue import EvaluationQueue
from evalr_tracing._worker.recorder import ResultRecorder
from evalr_tracing._worker.stats import counters

_STORE_FULL = FailureKey(
    "",
    "dropped",
    "The store exceeds max_store_size, so new traces, turns and cases are discarded. Judging "
    "continues. Run `evalr-tracing prune`, set retention=, or raise max_store_size.",
)


class TraceHandler:
    is_store_full = False  # updated by the scheduler

    def __init__(
        self, config: WorkerConfig, recorder: ResultRecorder, queues: Mapping[str, EvaluationQueue]
    ) -> None:
        self._config = config
        self._recorder = recorder
        self._writer = recorder.writer
        self._queues = queues
        self._is_limit_recorded = False

    def record_trace(self, trace: TraceRecord, *, is_complete: bool) -> None:
        """Record the spans and requests so far. A late span causes another call."""
        masker = Masker(self._config.mask, trace.secrets.copy(), trace)
        spans = take_all(trace.ended)
        is_sampled = trace.judged or (trace.sampled and self._config.store_traces)
        if self._check_store_size() and (is_sampled or trace.thread_id):
            self._writer.batch.discarded_roots.add(trace.root.key)
            self._writer.batch.failure_counts[_STORE_FULL] += is_complete
            log_once(_STORE_FULL.reason)
        for request in take_all(trace.requests):
            self._enqueue_request(trace, request, masker)
        has_turn = is_complete and self.record_turn(trace, masker)
        has_spans = self._record_spans(trace, spans, masker, is_complete=is_complete)
        is_stored = has_turn or has_spans or trace.judged
        if is_complete and (trace.user_id or trace.thread_id) and not is_stored:
            ids = f"{trace.trace_id:032x}", trace.root.key, trace.thread_id, trace.user_id
            self._writer.batch.owners.append(OwnerRow(*ids, trace.root.ended))

    def record_turn(self, trace: TraceRecord, masker: Masker | None = None) -> bool:
        """Return whether `trace` is a turn of a conversation."""
        config, thread_id = self._config, trace.thread_id
        if thread_id is None:
            return False
        messages = build_turn_messages(
            trace, masker or Masker(config.mask, trace.secrets.copy(), trace)
        )
        if not messages:
            return False
        root, batch, now = trace.root, self._writer.batch, time.time_ns()
        ids = thread_id, root.key, f"{trace.trace_id:032x}", trace.user_id
        json = DISCARDED_MESSAGES if self._check_store_size() else _dump_judged_json(messages)
        batch.turns.append(TurnRow(*ids, root.started, root.ended or now, json))
        for name, target in config.collections.items():
            after_idle = target.collection.after_idle
            if after_idle and split_bucket(thread_id, config.salt) < target.sample_rate:
                subject = build_thread_subject(config, thread_id, trace)
                batch.idle_threads.append((subject, name, now + int(after_idle * 1e9)))
        return True

    def _check_store_size(self) -> bool:
        """Return whether the store is full. The first trace precedes the scheduler's check."""
        if not self._is_limit_recorded:
            self._is_limit_recorded = True
            self._writer.batch.limits["max_store_size"] = self._config.max_store_size
            with suppress(StoreError):  # the writer reports it
                self.is_store_full = self._writer.store.get_size() > self._config.max_store_size
        return self.is_store_full

    def _record_spans(
        self, trace: TraceRecord, spans: list[SpanRecord], masker: Masker, *, is_complete: bool
    ) -> bool:
        """Return whether the spans are stored."""
        if not (self._config.store_traces and (trace.sampled or trace.judged)):
            return False
        batch = self._writer.batch
        if self.is_store_full:
            counters.increment("unstored", len(spans))
            return False
        root_key = trace.root.key
        batch.spans += [_build_span_row(root_key, trace, span, masker) for span in spans]
        if is_complete:
            batch.traces.append(_build_trace_row(self._config, trace, masker))
        return True

    def _enqueue_request(
        self, trace: TraceRecord, request: CollectionRequest, masker: Masker
    ) -> None:
        span = request.span
        span_id = f"{span.span_id:016x}"
        subject = Subject(
            level=request.level,
            id=span_id,
            key=span.key,
            time=span.ended,
            trace_id=f"{trace.trace_id:032x}",
            span_id=span_id,
            exported=span.exported,
            root=trace.root.key,
            thread_id=trace.thread_id,
            user_id=trace.user_id,
            environment=self._config.environment,
            release=self._config.release,
            tags=trace.tags,
        )
        epoch = self._recorder.pending.add(len(request.metrics))
        try:
            if isinstance(request.case, EvaluationError):
                error = request.case
            else:
                case = _dump_judged_json(complete_case(request.case, span, masker))
                return self._queues[request.collection].enqueue_case(subject, case, epoch)
        except EvaluationError as extraction_error:
            error = extraction_error
        except Exception as internal_error:
            log_internal_error("extracting a test case", internal_error)
            error = SanitizedError(INTERNAL_ERROR_REASON)
        self._recorder.record_error(subject, request.collection, request.metrics, error, epoch)
        return None


def build_thread_subject(config: WorkerConfig, thread_id: str, turn: TraceRecord | None) -> Subject:
    turn = turn if turn and turn.thread_id == thread_id else None
    return Subject(
        level="thread",
        id=thread_id,
        key=thread_id,
        time=time.time_ns(),
        thread_id=thread_id,
        user_id=turn.user_id if turn else None,
        environment=config.environment,
        release=config.release,
        tags=turn.tags if turn else (),
    )


def _build_span_row(root_key: str, trace: TraceRecord, span: SpanRecord, masker: Masker) -> SpanRow:
    parts = {"input": span.input, "output": span.output, "error": span.error, "case": span.case}
    content = {name: part for name, part in parts.items() if part is not None}
    content |= complete_details(span, trace)
    return SpanRow(
        root_key,
        span.key,
        f"{span.span_id:016x}",
        None if span.parent_id is None else f"{span.parent_id:016x}",
        span.name,
        span.kind,
        span.started,
        span.ended,
        span.status,
        masker.mask_to_json(content),
    )


def _build_trace_row(config: WorkerConfig, trace: TraceRecord, masker: Masker) -> TraceRow:
    root = trace.root
    parts = {"case": trace.case, "fields": trace.fields, "metadata": trace.metadata}
    return TraceRow(
        root.key,
        f"{trace.trace_id:032x}",
        trace.name or root.name,
        root.started,
        root.ended,
        root.status,
        trace.thread_id,
        trace.user_id,
        config.environment,
        config.release,
        to_json(trace.tags).decode(),
        masker.mask_to_json({name: part for name, part in parts.items() if part}),
    )


def _dump_judged_json(value: object) -> str:
    """Stored as it is judged, so that the offsets of a score's faults apply to it."""
    json = to_json(value).decode()
    return json if is_normalized("NFC", json) else to_json(compose_accents(value)).decode()
