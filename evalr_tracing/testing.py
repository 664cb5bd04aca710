"""Helpers for your own tests: captured scores and a scripted judge."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from evalr_tracing import _otel
from evalr_tracing._model.cases import Case
from evalr_tracing._model.errors import EvaluationError
from evalr_tracing._model.questions import Answer, Question, Rubric
from evalr_tracing._model.scores import Score
from evalr_tracing._runtime import state
from evalr_tracing._runtime.runtime import build_runtime
from evalr_tracing._runtime.settings import load_settings
from evalr_tracing.metrics.collection import MetricCollection
from evalr_tracing.tracing.processor import install_processor

__all__ = ["Answer", "Question", "ScriptedJudge", "capture_scores"]

type Reply = Answer | EvaluationError | bool | str | float | None

# A test must send no alert, use no broker, and sample every trace.
_TEST_SETTINGS: dict[str, Any] = {
    "sample_rate": 1.0,
    "enabled": True,
    "record_only": False,
    "broker": None,
    "alerts": [],
}


class _ListSink(list[Score]):
    async def record(self, scores: Sequence[Score]) -> None:
        self.extend(scores)


@contextmanager
def capture_scores(**settings: Any) -> Iterator[list[Score]]:
    """Collect the scores of the code in the block. The list is complete when the block ends.

    The application's collections and judge apply, unless `settings` (those of `configure`) replace
    them: a `judge` answers for all of those collections. Its store, sinks and alerts are not used.
    """
    previous, captured = state.runtime, _ListSink()
    given = load_settings(**settings)
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        changes = {**_TEST_SETTINGS, "store": Path(directory), "sinks": []}
        changes |= {name: getattr(given, name) for name in settings}
        merged = (previous.settings if previous else given).model_copy(update=changes)
        merged.sinks = [*merged.sinks, captured]
        explicit_collections = settings.get("collections") or ()
        merged.collections = [
            c if c in explicit_collections else _prepare_collection(c, settings)
            for c in merged.collections
        ]
        runtime = build_runtime(merged)
        state.install_runtime(runtime)
        if provider := _otel.get_application_provider(merged.tracer_provider):
            install_processor(runtime, provider)
        try:
            yield captured
            if not runtime.worker.flush("delivered", merged.timeout + 30):
                raise TimeoutError("capture_scores: judging did not finish. See the log for why.")
        finally:
            state.install_runtime(build_runtime(previous.settings) if previous else None)
            runtime.worker.stop(merged.exit_timeout)


def _prepare_collection(collection: MetricCollection, settings: dict[str, Any]) -> MetricCollection:
    """Drop the collection's `sample_rate`, and its `judge` if `settings` has one."""
    collection = copy(collection)
    collection.sample_rate = None
    if settings.get("judge") is not None:
        collection.judge = None
    return collection


class ScriptedJudge:
    """A judge with no model. It tests your integration, not the accuracy of a metric.

    It fails each part that contains one of the `fail_on` phrases, and passes all
    others. For a question about the whole case, it looks in the fields that the metric reads.
    `script` may give any question another answer, or None to keep the default.
    """

    name = "scripted"
    version = "1"

    def __init__(
        self, script: Callable[[Question], Reply] | None = None, *, fail_on: Sequence[str] = ()
    ) -> None:
        self._script = script
        self._fail_on = [fail_on] if isinstance(fail_on, str) else fail_on
        self.requests: list[tuple[Case, Sequence[Question]]] = []

    def can_answer(self, rubric: Rubric) -> bool:
        return True

    async def answer(
        self, case: Case, questions: Sequence[Question]
    ) -> list[Answer | EvaluationError]:
        self.requests.append((case, questions))
        return [self._answer_question(case, question) for question in questions]

    def _answer_question(self, case: Case, question: Question) -> Answer | EvaluationError:
        scripted = self._script(question) if self._script else None
        if scripted is not None:
            return scripted if isinstance(scripted, Answer | EvaluationError) else Answer(scripted)
        rubric = question.rubric
        read_texts = (str(getattr(case, field, None) or "") for field in rubric.reads)
        text = question.part.text if question.part else "\n".join(read_texts)
        is_faulty = any(phrase in text for phrase in self._fail_on)
        if rubric.kind == "yes_no":
            return Answer(
                is_faulty == bool(rubric.fault) if rubric.fault is not None else not is_faulty
            )
        level = 0 if is_faulty else len(rubric.options) - 1
        return Answer(level if rubric.kind == "rating" else rubric.options[level])
