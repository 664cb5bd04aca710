"""The in-memory queue of one `OnlineEvaluation`, whose inputs cannot wait in the store."""

from collections.abc import Sequence
from functools import partial

from opentelemetry.trace import SpanContext

from evalr_tracing._concurrency.executor import Callback
from evalr_tracing._concurrency.task_runner import BoundedTaskRunner
from evalr_tracing._cost.limits import combine_budgets
from evalr_tracing._evaluation.requests import BudgetAccount, EvaluationRequest, ResolvedEvaluator
from evalr_tracing._evaluation.retrying import OutageRetrier
from evalr_tracing._logging import log_once
from evalr_tracing._model.errors import QueueFullError
from evalr_tracing._model.results import EvaluationFailure, EvaluationResult, OnlineResult
from evalr_tracing._model.scores import Subject
from evalr_tracing._privacy.labels import normalize_label
from evalr_tracing._worker.commands import EvaluateInput, OnlineConfig, fail_command
from evalr_tracing._worker.config import WorkerConfig
from evalr_tracing._worker.pending import PendingResult
from evalr_tracing._worker.recorder import ResultRecorder

MAX_QUEUED_INPUTS = 100_000
OUTAGE_TIMEOUT = 10  # seconds, after which `drain` must be able to return


class OnlineQueue:
    """Holds `online` only while it has inputs, so that an unused one can be collected."""

    def __init__(
        self,
        online: OnlineConfig,
        config: WorkerConfig,
        recorder: ResultRecorder,
        account: BudgetAccount,
        on_idle: Callback,
    ) -> None:
        budgets = combine_budgets(config.budget, online.budget)
        targets = [
            (
                ResolvedEvaluator(name, evaluator, budgets, online.type_names),
                OutageRetrier(
                    max_attempts=1,
                    timeout=OUTAGE_TIMEOUT,
                    startup_timeout=OUTAGE_TIMEOUT,
                    max_delay=1,
                ),
            )
            for name, evaluator in online.evaluators.items()
        ]
        self._config = config
        self._recorder = recorder
        self._sink_queues = [recorder.sinks.get_queue(sink, online.name) for sink in online.sinks]
        self._runner = BoundedTaskRunner(
            partial(_evaluate_input, targets, config, account),
            on_idle,
            concurrency=online.max_concurrency,
        )
        self._enqueued: list[tuple[EvaluateInput, int]] = []
        self._unfinished: dict[object, tuple[EvaluateInput, int]] = {}  # by future

    def enqueue_input(self, command: EvaluateInput) -> None:
        online = command.config
        epoch = self._recorder.pending.add(len(online.evaluators))
        queued_count = len(self._unfinished)
        if queued_count < MAX_QUEUED_INPUTS + online.max_concurrency:
            self._enqueued.append(entry := (command, epoch))
            self._unfinished[command.future] = entry
            return
        reason = f"{MAX_QUEUED_INPUTS:,} inputs were already waiting. Lower sample_rate=."
        failures = (EvaluationFailure(name, reason, QueueFullError) for name in online.evaluators)
        subject = _build_subject(command, self._config)
        self._record_result(command, epoch, subject, EvaluationResult(tuple(failures)))

    def collect_results(self) -> None:
        """Also starts the inputs that were enqueued since the last call."""
        for (command, epoch), (subject, result) in self._runner.take_results():
            del self._unfinished[command.future]
            self._record_result(command, epoch, subject, result)
        self._runner.submit(self._enqueued)
        self._enqueued.clear()

    def abandon_inputs(self) -> None:
        for command, epoch in self._unfinished.values():
            self._recorder.pending.complete(epoch, len(command.config.evaluators), "dropped")
            fail_command(command, "The worker stopped before this input was evaluated.")

    def _record_result(
        self, command: EvaluateInput, epoch: int, subject: Subject, result: EvaluationResult
    ) -> None:
        """The future is resolved after the commit, and after the first attempt on each sink."""
        recorder = self._recorder
        for outcome in result.outcomes:
            recorder.record_outcome(subject, outcome.name, outcome, epoch, subject.time)
        waiter = PendingResult(
            command.future, 1, result, partial(OnlineResult.from_result, command.key)
        )
        recorder.sinks.deliver_scores(result.scores, epoch, self._sink_queues, waiter)
        recorder.writer.after_commit.append(waiter.complete)


async def _evaluate_input(
    targets: Sequence[tuple[ResolvedEvaluator, OutageRetrier]],
    config: WorkerConfig,
    account: BudgetAccount,
    entry: tuple[EvaluateInput, int],
) -> tuple[Subject, EvaluationResult]:
    command, total = entry[0], None
    subject = _build_subject(command, config)
    for target, retrier in targets:
        request = EvaluationRequest(target, subject, command.input, (target.name,), config.timeout)
        result = await retrier.evaluate(request, account)
        total = total + result if total else result
    return subject, total or EvaluationResult()


def _build_subject(command: EvaluateInput, config: WorkerConfig) -> Subject:
    key, context = normalize_label(command.key), command.span_context
    subject = Subject(
        "span", key, key, command.time, environment=config.environment, release=config.release
    )
    if not isinstance(context, SpanContext):
        log_once(
            f"span= takes an OpenTelemetry Span or SpanContext, not {type(context).__name__}, so "
            "the scores are on no span. Omit it to judge the current span."
        )
    elif context.is_valid:
        subject.trace_id, subject.span_id = f"{context.trace_id:032x}", f"{context.span_id:016x}"
        subject.exported = context.trace_flags.sampled
        if (trace := command.trace) and trace.trace_id == context.trace_id:
            subject.root, subject.tags = trace.root.key, trace.tags
            subject.thread_id, subject.user_id = trace.thread_id, trace.user_id
    return subject
