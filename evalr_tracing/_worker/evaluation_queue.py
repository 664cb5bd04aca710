"""The work queue of one collection, and its retry policy."""

import time
from collections.abc import Mapping, Sequence
from functools import partial

from evalr_tracing._concurrency.task_runner import BoundedTaskRunner
from evalr_tracing._evaluation.requests import EvaluationRequest, ResolvedCollection
from evalr_tracing._logging import log_once
from evalr_tracing._model.errors import EmptyThreadError, EvaluationError
from evalr_tracing._model.results import EvaluationFailure, EvaluationResult
from evalr_tracing._model.scores import Score, Subject
from evalr_tracing._privacy.labels import normalize_label
from evalr_tracing._store.batch import FailureKey, Job, WorkItem, get_collection_queue_name
from evalr_tracing._store.history import load_history
from evalr_tracing._worker.config import WorkerConfig
from evalr_tracing._worker.pending import PendingResult
from evalr_tracing._worker.recorder import ResultRecorder
from evalr_tracing._worker.stats import counters
from evalr_tracing._worker.work_queue import WorkQueue
from evalr_tracing.metrics.base import JudgedMetric

MAX_TRIES = 3
MAX_CRASHES = 4
_EMPTY_THREAD_DELAY = 1.0  # seconds that a new process needs to store its first turn


class EvaluationQueue(WorkQueue[Job]):
    def __init__(
        self,
        target: ResolvedCollection,
        config: WorkerConfig,
        recorder: ResultRecorder,
        runner: BoundedTaskRunner[EvaluationRequest, EvaluationResult],
    ) -> None:
        name = get_collection_queue_name(target.name)
        super().__init__(name, recorder.writer, recorder.pending, 2 * config.max_concurrency)
        self.is_local = not config.record_only
        self._target = target
        collection = target.collection
        is_judged = any(isinstance(metric, JudgedMetric) for metric in collection.metrics)
        self._reads_history = is_judged and not collection.multi_turn
        self._timeout = config.timeout
        self._recorder = recorder
        self._runner = runner
        self._waiters: dict[str, PendingResult] = {}  # by work id

    def enqueue_case(
        self,
        subject: Subject,
        case: str,
        epoch: int,
        waiter: PendingResult | None = None,
        delay: float = 0,
    ) -> None:
        """Store `case` and evaluate it. A thread's turns are loaded when its job is claimed."""
        self._writer.batch.cases.append((subject, case))
        job = Job(
            queue=self.name,
            items=self._target.collection.metric_names,
            epoch=epoch,
            collection=self._target.name,
            subject=subject,
            case=None if subject.level == "thread" else case,
            due=time.time_ns() + int(delay * 1e9),
        )
        if waiter:
            self._waiters[job.id] = waiter
        self.enqueue_item(job)

    def start_items(self, items: Sequence[Job], replaced_scores: Mapping[str, Score]) -> None:
        requests = []
        for job in items:
            if not isinstance(job, Job):
                self._finish_item(job)
                self._drop_item(job, "Its case was deleted from the store before it was judged.")
            elif job.crashes >= MAX_CRASHES:
                reason = f"Abandoned: a process died while judging it, {job.crashes} times."
                failures = (EvaluationFailure(name, reason, EvaluationError) for name in job.items)
                self._handle_result(job, EvaluationResult(tuple(failures)))
            else:
                requests.append(self._build_request(job))
        if self._reads_history and (turns := [r for r in requests if r.subject.thread_id]):
            self._writer.try_store(partial(self._load_histories, turns))
        self._runner.submit(requests)

    def collect_results(self) -> None:
        for request, result in self._runner.take_results():
            job = self._running[str(request.work_id)]
            job.admitted = result.is_admitted
            self._handle_result(job, result)

    def abandon_items(self) -> None:
        """Account for the unfinished work, because the worker is stopping."""
        is_saved = self._writer.is_saved
        for epoch, count in self._spilled_counts.items():
            self._pending.complete(epoch, count, "transferred")
        for job in self._in_memory:
            is_stored = is_saved and job.is_durable
            self._pending.complete(
                job.epoch, len(job.items), "transferred" if is_stored else "dropped"
            )
        for waiter in self._waiters.values():
            waiter.complete(EvaluationResult(transferred=is_saved))

    def _build_request(self, job: Job) -> EvaluationRequest:
        return EvaluationRequest(
            self._target, job.subject, job.case, job.items, self._timeout, job.admitted, job.id
        )

    def _load_histories(self, requests: Sequence[EvaluationRequest]) -> None:
        with self._writer.store.begin_read() as db:
            for request in requests:
                request.history = load_history(db, request.subject)

    def _handle_result(self, job: Job, result: EvaluationResult) -> None:
        if not job.tries and any(f.error_type is EmptyThreadError for f in result.failures):
            job.tries, job.case = 1, None
            self._reschedule_item(job, job.items, _EMPTY_THREAD_DELAY)
            return
        result, outages = result.split_outages()
        job.tries += any(outage.attempted for outage in outages)
        if outages and job.tries >= MAX_TRIES:
            prefix = f"Abandoned after {MAX_TRIES} attempts. "
            failures = (
                EvaluationFailure(o.name, prefix + o.reason, EvaluationError) for o in outages
            )
            result, outages = result + EvaluationResult(tuple(failures)), []
        for outcome in result.outcomes:
            self._recorder.record_outcome(
                job.subject, job.collection, outcome, job.epoch, job.read_at
            )
        self._recorder.sinks.deliver_scores(result.scores, job.epoch)
        if not outages:
            self._pause_count = 0
            self._finish_item(job)
            self._resolve_waiter(job.id, result)
            return
        if waiter := self._waiters.get(job.id):
            waiter.result += result
        self._reschedule_item(job, tuple(o.name for o in outages), outages[0].retry_after)
        if self._pause_until(job.due):
            reason = normalize_label(f"Judging paused, and work waited. {outages[0].reason}")
            self._writer.batch.failure_counts[FailureKey(job.collection, "error", reason)] += 1
            counters.increment("judge_pauses")
            log_once(f"{job.collection}: {reason}", cause=(self.name, "paused"))

    def _resolve_waiter(self, work_id: str, result: EvaluationResult) -> None:
        if waiter := self._waiters.pop(work_id, None):
            self._writer.after_commit.append(partial(waiter.complete, result))

    def _drop_item(self, item: Job, reason: str) -> None:
        name, count = self._target.name, len(item.items)
        self._pending.complete(item.epoch, count, "dropped")
        self._writer.batch.failure_counts[FailureKey(name, "dropped", reason)] += count
        log_once(f"{name}: work was dropped. {reason}")
        self._resolve_waiter(item.id, EvaluationResult.from_reason(reason))

    def _adopt_item(self, item: WorkItem) -> None:
        item.items = item.items or self._target.collection.metric_names
        item.epoch = self._pending.add(
            len(item.items), self._pending.flush_epoch, is_submitted=True
        )

    def _transfer_items(self, epoch: int, count: int) -> None:
        self._pending.complete(epoch, count, "transferred")
        if not (self._spilled_counts and self.is_local):
            for work_id in self._waiters.keys() - {job.id for job in self._in_memory}:
                self._resolve_waiter(work_id, EvaluationResult(transferred=True))
