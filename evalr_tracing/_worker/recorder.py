"""Write results to the batch, queue their scores for the sinks, and count them."""

import logging
import re
import time
from collections.abc import Sequence
from functools import partial

from evalr_tracing._evaluation.scoring import build_failure
from evalr_tracing._logging import log_once
from evalr_tracing._model.errors import EvaluationError, HandedOffError, InvalidTestCaseError
from evalr_tracing._model.results import EvaluationFailure, EvaluationResult, MetricScores
from evalr_tracing._model.scores import Subject, compute_score_id
from evalr_tracing._privacy.labels import normalize_label
from evalr_tracing._store.batch import FailureRow, ScoreRow, VerdictRow
from evalr_tracing._worker.batch_writer import BatchWriter
from evalr_tracing._worker.pending import PendingResult, PendingWork
from evalr_tracing._worker.sink_registry import SinkRegistry


class ResultRecorder:
    def __init__(self, writer: BatchWriter, pending: PendingWork, sinks: SinkRegistry) -> None:
        self.writer = writer
        self.pending = pending
        self.sinks = sinks

    def record_outcome(
        self,
        subject: Subject,
        owner: str,
        outcome: MetricScores | EvaluationFailure,
        epoch: int,
        read_at: int,
    ) -> None:
        """`owner` is the collection or the evaluator. `read_at` is when its input was read."""
        batch, id = self.writer.batch, compute_score_id(subject, owner, outcome.name)
        if isinstance(outcome, EvaluationFailure):
            self.pending.complete(epoch, 1, outcome.error_type.status)
            batch.failures.append(_build_failure_row(id, subject, owner, outcome))
            _log_failure(owner, outcome)
            return
        self.pending.complete(epoch, 1, "scored")
        scores = outcome.scores
        if not scores or scores[0].id != id:  # its scores are named after a verdict's fields
            prefix = "".join(scores[0].name.rpartition(".")[:2]) if scores else ""
            batch.verdicts.append(VerdictRow(subject, owner, prefix, read_at))
        batch.resolved_failure_ids.append(id)
        batch.scores += [ScoreRow(score, subject, read_at) for score in scores]

    def record_error(
        self,
        subject: Subject,
        collection: str,
        metric_names: Sequence[str],
        error: EvaluationError,
        epoch: int,
        waiter: PendingResult | None = None,
    ) -> None:
        """Fail each of `metric_names` without evaluating it."""
        failures = tuple(build_failure(name, error) for name in metric_names)
        for failure in failures:
            self.record_outcome(subject, collection, failure, epoch, time.time_ns())
        if waiter:
            self.writer.after_commit.append(partial(waiter.complete, EvaluationResult(failures)))


def _build_failure_row(
    id: str, subject: Subject, owner: str, failure: EvaluationFailure
) -> FailureRow:
    return FailureRow(
        id,
        subject,
        owner,
        normalize_label(failure.name),
        failure.error_type.status,
        failure.reason,
        issubclass(failure.error_type, InvalidTestCaseError),
        failure.exhausted_budget,
    )


def _log_failure(owner: str, failure: EvaluationFailure) -> None:
    name = owner if failure.name == owner else f"{owner}: {failure.name}"
    invariant_text = re.sub(r"\d+", "", failure.reason.partition(": ")[0])[:80]
    log_once(
        f"{name} was not judged. {failure.reason}",
        cause=(owner, invariant_text),
        level=logging.INFO if failure.error_type is HandedOffError else logging.WARNING,
    )
