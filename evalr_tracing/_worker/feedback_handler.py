"""Handle `RecordFeedback`: store an end user's rating as a score on the subject that it rates."""

from dataclasses import replace
from functools import partial

from evalr_tracing._evaluation.scoring import build_score
from evalr_tracing._model.scores import (
    FEEDBACK_EVALUATOR,
    DataType,
    MetricResult,
    Score,
    Subject,
    compute_score_id,
)
from evalr_tracing._store.batch import ScoreRow
from evalr_tracing._store.subjects import find_thread_subject, find_trace_subject
from evalr_tracing._worker.commands import RecordFeedback
from evalr_tracing._worker.config import WorkerConfig
from evalr_tracing._worker.recorder import ResultRecorder
from evalr_tracing._worker.store_poller import StorePoller

_MAX_CATEGORY_LENGTH = 64
# The subject may still be streaming, or be buffered in another process.
_RETRY_DELAYS = (0.25, 0.75, 2, 7, 20)


def handle_feedback(
    command: RecordFeedback, config: WorkerConfig, recorder: ResultRecorder, poller: StorePoller
) -> None:
    """Store and deliver the score at once. If its subject is stored later, update its labels."""
    find = find_trace_subject if command.subject.level == "trace" else find_thread_subject
    epoch = recorder.pending.add(1)
    poll_subject = partial(poller.poll_store, lambda db: find(db, command.subject.key))

    def store_score(stored: Subject | None) -> Score:
        subject = _merge_subjects(command.subject, stored or command.subject, config)
        score = _build_feedback_score(command, subject)
        recorder.writer.batch.scores.append(ScoreRow(score, subject, subject.time))
        return score

    def on_first_result(stored: Subject | None) -> None:
        recorder.pending.complete(epoch, 1, "scored")
        recorder.sinks.deliver_scores([store_score(stored)], epoch)
        if stored is None:
            poll_subject(lambda later: later and store_score(later), _RETRY_DELAYS)

    poll_subject(on_first_result)


def _merge_subjects(given: Subject, stored: Subject, config: WorkerConfig) -> Subject:
    return replace(
        stored,
        time=given.time,
        exported=True,
        thread_id=stored.thread_id or given.thread_id,
        user_id=given.user_id or stored.user_id,
        environment=stored.environment or config.environment,
        release=stored.release or config.release,
    )


def _build_feedback_score(command: RecordFeedback, subject: Subject) -> Score:
    name, value = command.name, command.value
    passed = value if isinstance(value, bool) else None
    result = MetricResult(
        name, value, _get_data_type(value), passed, command.comment, evaluator=FEEDBACK_EVALUATOR
    )
    # The id is the same whether or not the subject was found.
    id = compute_score_id(command.subject, FEEDBACK_EVALUATOR, name)
    return build_score(subject, FEEDBACK_EVALUATOR, result).model_copy(update={"id": id})


def _get_data_type(value: bool | float | str) -> DataType:
    if isinstance(value, str):
        return "CATEGORICAL" if len(value) <= _MAX_CATEGORY_LENGTH else "TEXT"
    return "BOOLEAN" if isinstance(value, bool) else "NUMERIC"
