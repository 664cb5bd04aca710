"""Each alert type's samples from a batch, and the rule that starts or ends an incident."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import Connection

from evalr_tracing._alerts.cusum import CusumDetector, SampleWindow
from evalr_tracing._model.alerts import BUDGET_SPENT, JUDGE_FAILING, Alert, AlertMessage
from evalr_tracing._model.scores import FEEDBACK_EVALUATOR, Score
from evalr_tracing._store.alerts import get_latest_periods
from evalr_tracing._store.batch import Job, WriteBatch

_EXAMPLE_COUNT = 5
_MAX_FAILED_IDS = 100
_MAX_SUBJECT_AGE = 24 * 3600 * 10**9  # nanoseconds: a score on an older subject is ignored


class Sample(NamedTuple):
    group: str  # samples of one group share a test
    passed: bool
    id: str = ""
    time: int = 0
    is_repeat: bool = False
    reason: str = ""


@dataclass(kw_only=True)
class PendingMessage:
    """A message that is still to be sent. Its examples are score ids, which identify no user."""

    message: AlertMessage
    id: str = field(default_factory=lambda: os.urandom(8).hex())
    raised: float = field(default_factory=time.time)
    due: float = 0.0  # the sending process advances it, as a lease
    tries: int = 0


@dataclass
class AlertState:
    """Stored as JSON, so the names of its fields are part of the format."""

    watches: dict[str, CusumDetector] = field(default_factory=dict)
    failed: dict[str, list[str]] = field(default_factory=dict)  # recent score ids, by detector
    spent: dict[str, int] = field(default_factory=dict)  # budgets, and the period of each
    outbox: list[PendingMessage] = field(default_factory=list)


class PassRateTrigger:
    """The pass rate of a score, tested separately for each environment."""

    def __init__(self, alert: Alert) -> None:
        self.alert = alert

    def extract_samples(self, batch: WriteBatch, replaced: Mapping[str, Score]) -> Iterator[Sample]:
        cutoff, seen = time.time_ns() - _MAX_SUBJECT_AGE, set(replaced)
        for score, subject, *_ in batch.scores:
            if score.name != self.alert.score_name or score.passed is None:
                continue
            is_repeat = score.id in seen
            seen.add(score.id)
            # A subject counts once, but a thread counts again if its new score fails.
            is_counted = not is_repeat or (score.level == "thread" and not score.passed)
            if is_counted and subject.time > cutoff:
                yield Sample(score.environment or "", score.passed, score.id, 0, is_repeat)

    def update_state(
        self, db: Connection, state: AlertState, samples: Sequence[Sample]
    ) -> Iterator[AlertMessage]:
        for sample in samples:
            detector = state.watches.setdefault(sample.group, CusumDetector())
            failed = state.failed.setdefault(sample.group, [])
            if sample.is_repeat and sample.id in failed:
                continue
            if sample.id and not sample.passed:
                failed[:] = [*failed[1 - _MAX_FAILED_IDS :], sample.id]
            if window := detector.add_sample(sample.passed, self.alert.min_pass_rate):
                examples = (
                    failed[-min(window.failures, _EXAMPLE_COUNT) :] if detector.is_firing else ()
                )
                yield AlertMessage(
                    name=self.alert.score_name,
                    firing=detector.is_firing,
                    text=self._format_message(sample.group, detector.is_firing, window),
                    pass_rate=window.pass_rate,
                    count=window.outcomes,
                    examples=tuple(examples),
                )

    def _format_message(self, group: str, is_firing: bool, window: SampleWindow) -> str:
        name = self.alert.score_name + (f" in {group}" if group else "")
        change = "has fallen" if is_firing else "has recovered"
        return (
            f"The pass rate of {name} {change}: {window.pass_rate:.0%} of the last "
            f"{window.outcomes} passed. The minimum is {self.alert.min_pass_rate * 100:g}%."
        )


class JudgeFailingTrigger(PassRateTrigger):
    """The fraction of evaluations that end in scores, tested separately for each collection."""

    def extract_samples(self, batch: WriteBatch, replaced: Mapping[str, Score]) -> Iterator[Sample]:
        has_succeeded = {
            (score.collection or "", subject.key): True
            for score, subject, *_ in batch.scores
            if score.evaluator != FEEDBACK_EVALUATOR
        }
        for failure in batch.failures:
            if failure.status == "error" and not failure.is_invalid_case:
                is_online = (
                    failure.collection == failure.name and failure.subject.key == failure.subject.id
                )
                has_succeeded["" if is_online else failure.collection, failure.subject.key] = False
        for job in batch.postponed:
            if isinstance(job, Job) and job.case:  # without one, it waits only for its turns
                has_succeeded[job.collection, job.subject.key] = False
        return (Sample(owner, passed) for (owner, _), passed in has_succeeded.items())

    def _format_message(self, group: str, is_firing: bool, window: SampleWindow) -> str:
        judging = f"Judging of {group}" if group else "OnlineEvaluation"
        failures = (
            f"{window.failures} of the last {window.outcomes} evaluations failed or had to wait"
        )
        if is_firing:
            return f"{judging} keeps failing: {failures}. `evalr-tracing doctor` shows why."
        return f"{judging} has recovered: {failures}."


class BudgetSpentTrigger:
    """An incident lasts from the first work that a budget rejects to its next period."""

    def extract_samples(self, batch: WriteBatch, replaced: Mapping[str, Score]) -> Iterator[Sample]:
        last_failures = {failure.exhausted_budget: failure for failure in batch.failures}
        for budget, failure in last_failures.items():
            if budget is not None:
                yield Sample(budget, False, time=failure.subject.time, reason=failure.reason)

    def update_state(
        self, db: Connection, state: AlertState, samples: Sequence[Sample]
    ) -> Iterator[AlertMessage]:

        for budget, start in get_latest_periods(db).items() if samples or state.spent else ():
            if state.spent.get(budget, start) < start:
                del state.spent[budget]
                text = f"The budget {budget!r} is available again: a new period has begun."
                yield AlertMessage(name=BUDGET_SPENT, firing=False, text=text)
            for sample in samples:
                is_from_previous_period = sample.time < start <= time.time_ns()
                if (
                    sample.group == budget
                    and not is_from_previous_period
                    and budget not in state.spent
                ):
                    state.spent[budget] = start
                    text = f"{sample.reason} What needs it is not judged until the next period."
                    yield AlertMessage(name=BUDGET_SPENT, firing=True, text=text)


def build_trigger(alert: Alert) -> PassRateTrigger | BudgetSpentTrigger:
    if alert.score_name == BUDGET_SPENT:
        return BudgetSpentTrigger()
    return (
        JudgeFailingTrigger(alert) if alert.score_name == JUDGE_FAILING else PassRateTrigger(alert)
    )
