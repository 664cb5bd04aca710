"""A trace while it has open spans."""

from collections.abc import Callable
from typing import Any

from opentelemetry.trace import Tracer

from evalr_tracing._model.records import UNUSABLE, Fields, TraceRecord
from evalr_tracing._model.sampling import split_bucket
from evalr_tracing._privacy.masking import Masker
from evalr_tracing.tracing.capture.snapshot import (
    MAX_JUDGED_SIZE,
    MAX_SIZE,
    MAX_TEXT,
    Snapshot,
    copy_flat_value,
)
lazy from evalr_tracing._runtime.runtime import Runtime

_TOO_LARGE = (
    f"The test case is over the limit of {MAX_JUDGED_SIZE:,} characters, or is nested too deeply. "
    "It is not judged in part."
)


class ActiveTrace(TraceRecord):
    """A trace's sampling decision, and the state that is kept until its last span ends."""

    tracer: Tracer | None = None  # None while its spans need not record
    is_exported = False  # whether that tracer is the application's
    is_suppressed = False  # part of an evaluation, so never stored or judged
    open_spans = 0
    size = 0  # characters captured since the last submission to the worker
    root_collections: tuple[str, ...] = ()
    collections: tuple[str, ...] = ()  # set by `update_current_trace`, for the trace only
    needs_judging = True  # false once its root was dispatched, unless a late span changes its case
    on_complete: tuple[Callable[[], object], ...] = ()
    counted_calls: set[tuple[object, ...]] | None = None  # by response id and token counts
    _masker: Masker | None = None

    def __init__(self, runtime: Runtime, trace_id: int) -> None:
        TraceRecord.__init__(self, trace_id)
        self.runtime = runtime
        is_always_sampled = runtime.lowest_rate == 1
        self.bucket = 0.0 if is_always_sampled else split_bucket(f"{trace_id:032x}", runtime.salt)
        self.sampled = self.bucket < runtime.sample_rate
        self.is_captured = self.bucket < runtime.capture_rate

    def capture_value(self, value: object) -> Any:
        """Copy `value` within the size limits, and collect the secrets in it."""
        if type(value) is str and len(value) <= MAX_TEXT:
            self.size += len(value)
            return value
        if type(value) is int and value.bit_length() < 64:
            return value
        if flat := copy_flat_value(value):
            self.size += flat[1]
            return flat[0]
        snapshot = Snapshot(self.secrets)
        copy = snapshot.copy_value(value)
        self.size += MAX_SIZE - snapshot.remaining_size
        return copy

    def capture_case(self, fields: Fields) -> Fields:
        """Copy a test case in full, or mark it as unusable: a truncated one would score wrongly."""
        snapshot = Snapshot(self.secrets, MAX_JUDGED_SIZE, MAX_JUDGED_SIZE)
        copy = snapshot.copy_fields(fields.items())
        self.size += MAX_JUDGED_SIZE - snapshot.remaining_size
        if snapshot.is_truncated:
            copy[UNUSABLE] = _TOO_LARGE
        return copy

    def register_call(self, usage: Fields) -> bool:
        """Remove the response id from `usage`. Returns False if a span has counted that call."""
        if not (response_id := usage.pop("response_id", None)):
            return True
        if self.counted_calls is None:
            self.counted_calls = set()
        key = response_id, usage["input_tokens"], usage["output_tokens"]
        is_new = key not in self.counted_calls
        self.counted_calls.add(key)
        return is_new

    def get_masker(self) -> Masker:
        if self._masker is None or len(self._masker.secrets) != len(self.secrets):
            self._masker = Masker(self.runtime.config.mask, self.secrets.copy(), self)
        return self._masker
