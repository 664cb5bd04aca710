"""Execute each command on the scheduler thread."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from weakref import WeakKeyDictionary

from evalr_tracing._model.errors import SanitizedError
from evalr_tracing._model.scores import Subject, compute_score_id
from evalr_tracing._privacy.masking import Masker
from evalr_tracing._store.schema import UNASSIGNED
from evalr_tracing._worker.commands import (
    ClaimWork,
    Command,
    EvaluateCase,
    EvaluateInput,
    EvaluateStored,
    EvaluateThread,
    LoadSpanContent,
    OnlineConfig,
    RecordFeedback,
    RecordTrace,
    RecordTurn,
    Route,
)
from evalr_tracing._worker.config import WorkerConfig
from evalr_tracing._worker.evaluation_queue import EvaluationQueue
from evalr_tracing._worker.feedback_handler import handle_feedback
from evalr_tracing._worker.online_queue import OnlineQueue
from evalr_tracing._worker.pending import PendingResult
from evalr_tracing._worker.recorder import ResultRecorder
from evalr_tracing._worker.store_poller import StorePoller
from evalr_tracing._worker.stored_cases import StoredCase, load_span_cases, load_trace_cases
from evalr_tracing._worker.trace_handlers import TraceHandler, build_thread_subject

_PEER_TURN_DELAY = 1.0  # seconds that another process needs to store a turn that it has served
_STORED_RETRY_DELAYS = (0.1, 0.2, 0.4, 0.8, 1.5)  # for a trace that another process is storing


class CommandHandler:
    has_peer_workers = False

    def __init__(
        self,
        config: WorkerConfig,
        recorder: ResultRecorder,
        queues: Mapping[str, EvaluationQueue],
        create_online_queue: Callable[[OnlineConfig], OnlineQueue],
    ) -> None:
        self.traces = TraceHandler(config, recorder, queues)
        self.poller = StorePoller(recorder.writer)
        self.online_queues: WeakKeyDictionary[OnlineConfig, OnlineQueue] = WeakKeyDictionary()
        self._config = config
        self._recorder = recorder
        self._queues = queues
        self._create_online_queue = create_online_queue

    def handle_command(self, command: Command) -> None:
        match command:
            case RecordTrace():
                self.traces.record_trace(command.trace, is_complete=command.is_complete)
            case EvaluateInput():
                if (queue := self.online_queues.get(command.config)) is None:
                    queue = self._create_online_queue(command.config)
                    self.online_queues[command.config] = queue
                queue.enqueue_input(command)
            case LoadSpanContent(span):
                span.load_content()
            case RecordTurn(trace):
                self.traces.record_turn(trace)
            case RecordFeedback():
                handle_feedback(command, self._config, self._recorder, self.poller)
            case EvaluateCase(route, subject, case, future):
                epoch = self._recorder.pending.add(len(route.metric_names))
                self._enqueue_case(route, subject, case, epoch, PendingResult(future))
            case EvaluateThread():
                self._evaluate_thread(command)
            case EvaluateStored():
                self._evaluate_stored(command)
            case ClaimWork():
                self._claim_work(command)

    def _enqueue_case(
        self,
        route: Route,
        subject: Subject,
        case: str | SanitizedError,
        epoch: int,
        waiter: PendingResult,
        delay: float = 0,
    ) -> None:
        name, case = route.collection, route.error or case
        if isinstance(case, SanitizedError):
            self._recorder.record_error(subject, name, route.metric_names, case, epoch, waiter)
        else:
            self._queues[name].enqueue_case(subject, case, epoch, waiter, delay)

    def _evaluate_thread(self, command: EvaluateThread) -> None:
        route, thread_id, role, last_turn, future = command
        subject = build_thread_subject(self._config, thread_id, last_turn)
        fields = {} if role is None else {"chatbot_role": role}
        case = Masker(self._config.mask).mask_to_json(fields)
        epoch = self._recorder.pending.add(len(route.metric_names))
        delay = _PEER_TURN_DELAY if self.has_peer_workers else 0
        self._enqueue_case(route, subject, case, epoch, PendingResult(future), delay)

    def _evaluate_stored(self, command: EvaluateStored) -> None:
        epoch = self._recorder.pending.add(len(command.route.metric_names))
        on_result = partial(self._enqueue_stored_cases, command, epoch)
        if command.route.error:
            on_result(None)
        else:
            load = load_trace_cases if command.level == "trace" else load_span_cases
            self.poller.poll_store(lambda db: load(db, command.id), on_result, _STORED_RETRY_DELAYS)

    def _enqueue_stored_cases(
        self, command: EvaluateStored, epoch: int, cases: list[StoredCase] | None
    ) -> None:
        """A trace has a case for each of its roots."""
        (route, level, id, future), writer = command, self._recorder.writer
        missing = Subject(level, id, id, time.time_ns())
        missing.environment, missing.release = self._config.environment, self._config.release
        if cases:  # an earlier call may have come before the subject was stored
            writer.batch.resolved_failure_ids += (
                compute_score_id(missing, route.collection, name) for name in route.metric_names
            )
        else:
            reason = writer.error or (
                f"The store has no such {level}: {id}. It holds a trace once that has ended, "
                "if it was sampled, and with store_traces=False only the cases that were judged."
            )
            cases = [StoredCase(missing, SanitizedError(str(reason)))]
        extra_count = len(route.metric_names) * (len(cases) - 1)
        self._recorder.pending.add(extra_count, epoch, is_submitted=True)
        waiter = PendingResult(future, len(cases))
        for subject, case in cases:
            self._enqueue_case(route, subject, case, epoch, waiter)

    def _claim_work(self, command: ClaimWork) -> None:
        queue, writer = self._queues[command.collection], self._recorder.writer
        claim = partial(queue.claim_items, UNASSIGNED, len(command.work_ids), command.work_ids)
        has_capacity = queue.get_free_capacity() > 0 and writer.is_saved
        command.future.set_result(has_capacity and writer.try_store(claim))
