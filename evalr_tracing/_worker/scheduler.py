"""The scheduler: the one thread that uses the store. No other object refers to its state."""

import asyncio
import threading
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from evalr_tracing._concurrency.pacing import pacer
from evalr_tracing._concurrency.task_runner import BoundedTaskRunner
from evalr_tracing._evaluation.runner import evaluate
from evalr_tracing._logging import (
    INTERNAL_ERROR_REASON,
    capture_internal_errors,
    log_internal_error,
    log_once,
)
from evalr_tracing._otel import build_evaluation_context, configured_provider, otel_context
from evalr_tracing._privacy.masking import application_mask
from evalr_tracing._store import threads, work, workers
from evalr_tracing._store.batch import TurnRow
from evalr_tracing._store.database import Store
from evalr_tracing._worker.batch_writer import BatchWriter
from evalr_tracing._worker.command_queue import CommandQueue
from evalr_tracing._worker.commands import fail_command
from evalr_tracing._worker.config import WorkerConfig
from evalr_tracing._worker.evaluation_queue import EvaluationQueue
from evalr_tracing._worker.handlers import CommandHandler
from evalr_tracing._worker.instruments import register_instruments
from evalr_tracing._worker.ledger import BudgetLedger
from evalr_tracing._worker.ledger_client import LedgerClient
from evalr_tracing._worker.online_queue import OnlineQueue
from evalr_tracing._worker.pending import PendingWork
from evalr_tracing._worker.periodic_task import PeriodicTask
from evalr_tracing._worker.recorder import ResultRecorder
from evalr_tracing._worker.retention_task import RetentionTask
from evalr_tracing._worker.sink_queue import SinkQueue
from evalr_tracing._worker.sink_registry import SinkRegistry
from evalr_tracing._worker.work_queue import WorkQueue
lazy from evalr_tracing._worker.alert_task import AlertTask
lazy from evalr_tracing._worker.broker_task import BrokerTask

_CYCLE_INTERVAL = 0.1
_BUSY_CYCLE_INTERVAL = 0.01
_MAINTENANCE_INTERVAL = 1.0
_LEASE_GRACE_SECONDS = 5  # no lease expires for this long after the store reconnects


class Scheduler:
    """Each cycle handles commands, collects results, commits one batch and starts more work."""

    def __init__(self, config: WorkerConfig, commands: CommandQueue) -> None:
        # Task runners copy this thread's context, so all background code sees these values.
        otel_context.set(build_evaluation_context(None, None))
        application_mask.set(config.mask)
        configured_provider.set(config.tracer_provider)
        register_instruments(config, commands)

        self._config = config
        self._commands = commands
        self._store = Store(config.location)
        self._writer = writer = BatchWriter(self._store)
        self._pending = pending = PendingWork()
        self._ledger_client = account = LedgerClient(commands.wake)
        self._ledger = BudgetLedger(self._store, writer.worker_id, account)
        on_idle = commands.request_cycle_if_awaited
        self._sinks = SinkRegistry(
            config.sinks,
            partial(SinkQueue, config=config, writer=writer, pending=pending, on_idle=on_idle),
        )
        recorder = ResultRecorder(writer, pending, self._sinks)
        create_runner = partial(
            BoundedTaskRunner,
            partial(evaluate, account=account),
            on_idle,
            concurrency=config.max_concurrency,
            shared_slots=asyncio.Semaphore(config.max_concurrency),
        )
        self._collections = {
            name: EvaluationQueue(target, config, recorder, create_runner())
            for name, target in config.collections.items()
        }
        self._handler = CommandHandler(
            config,
            recorder,
            self._collections,
            partial(
                OnlineQueue, config=config, recorder=recorder, account=account, on_idle=on_idle
            ),
        )
        self._periodic_tasks = list(self._create_periodic_tasks())
        self._new_turns: list[TurnRow] = []
        self._next_maintenance = 0.0
        self._was_overloaded = False

    def run(self, cycle_lock: threading.Lock) -> None:
        next_cycle = 0.0
        while not self._is_finished():
            is_cycle_due = self._commands.wait(next_cycle)
            with cycle_lock, capture_internal_errors("running the scheduler"):
                if is_cycle_due:
                    next_cycle = time.monotonic() + _CYCLE_INTERVAL
                    self._run_cycle()
                    self._was_overloaded = time.monotonic() > next_cycle
                    if self._is_behind():
                        next_cycle = time.monotonic() + _BUSY_CYCLE_INTERVAL
                elif self._ledger_client.requests:
                    self._process_reservations()
        with cycle_lock, capture_internal_errors("stopping the scheduler"):
            self._stop()

    def close_connections(self) -> None:
        self._store.close()

    @property
    def _queues(self) -> list[WorkQueue[Any]]:
        return [*self._collections.values(), *self._sinks]

    def _create_periodic_tasks(self) -> Iterator[PeriodicTask]:
        config, on_idle = self._config, self._commands.request_cycle
        if config.broker:
            queue_names = [queue.name for queue in self._collections.values()]
            yield BrokerTask(config.broker, queue_names, self._writer, on_idle)
        if config.alerts:
            yield AlertTask(config, self._writer, self._pending, on_idle)
        if config.retention:
            yield RetentionTask(config.retention, self._store)

    def _run_cycle(self) -> None:
        writer, pending = self._writer, self._pending
        commands, flush, failure_counts = self._commands.take_batch()
        writer.batch.failure_counts += failure_counts
        # Pacing halves the throughput, so it stops when cycles no longer fit their interval.
        pacer.is_enabled = not (self._commands.is_urgent or self._was_overloaded)
        for command in commands:
            pacer.pause_if_due()
            try:
                self._handler.handle_command(command)
            except Exception as error:
                log_internal_error("handling a command", error)
                fail_command(command, INTERNAL_ERROR_REASON)
        del commands
        if flush:
            pending.flushes[pending.epoch] = flush
        self._commit()
        if writer.is_saved:
            is_due = flush is not None or time.monotonic() >= self._next_maintenance
            with capture_internal_errors("claiming work"):
                writer.try_store(partial(self._claim_work, is_maintenance_due=is_due))
        if writer.has_changes:
            self._commit()
        self._process_reservations()
        pending.epoch += flush is not None
        self._complete_flushes()

    def _commit(self) -> None:
        writer = self._writer
        sources: list[OnlineQueue | WorkQueue[Any]] = [*self._handler.online_queues.values()]
        for source in sources + self._queues:
            with capture_internal_errors("collecting results"):
                source.collect_results()
        # Items are selected before the commit, so that their rows say that they are running.
        selections = [(queue, queue.select_items()) for queue in self._queues]
        committed = writer.commit()
        callbacks, writer.after_commit = writer.after_commit, []
        replaced = {id: score for each in committed for id, score in each.replaced_scores.items()}
        for queue, items in selections:
            queue.start_items(items, replaced)
            queue.spill_to_store()
        for each in committed:
            self._new_turns += each.batch.turns
            for score_id in each.removed_score_ids:
                self._sinks.remove_score(score_id, self._pending.flush_epoch)
        self._sinks.release_empty_queues()
        for callback in callbacks:
            callback()
        self._handler.poller.run_due_polls()
        for task in self._periodic_tasks:
            with capture_internal_errors("running a periodic task"):
                task.on_commit(committed)

    def _claim_work(self, *, is_maintenance_due: bool) -> None:
        has_new_work = is_maintenance_due
        if is_maintenance_due:
            self._run_maintenance()
        if self._new_turns:
            with self._store.begin_write() as db:
                has_new_work |= threads.requeue_threads_with_late_turns(
                    db, self._new_turns, self._writer.worker_id
                )
            self._new_turns.clear()
        if has_new_work and self._commands.adopts_work:
            local_queues = {queue.name: queue for queue in self._queues if queue.is_local}
            with self._store.begin_read() as db:
                for name in work.find_queues_with_unassigned_work(db, local_queues, time.time_ns()):
                    local_queues[name].has_unassigned_work = True
        for queue in self._queues:
            queue.has_unassigned_work &= self._commands.adopts_work
            queue.refill_window()

    def _run_maintenance(self) -> None:
        now, writer, config = time.monotonic(), self._writer, self._config
        expire_leases = not writer.error and now > writer.connected_since + _LEASE_GRACE_SECONDS
        idle_names = [name for name, t in config.collections.items() if t.collection.after_idle]
        self._store.reopen_if_replaced()
        with self._store.begin_write() as db:
            peer_count = workers.record_heartbeat(db, writer.worker_id, expire_leases=expire_leases)
            if idle_names:
                threads.requeue_idle_threads(db, idle_names)
        writer.clear_error()
        self._next_maintenance = now + _MAINTENANCE_INTERVAL
        self._ledger.discard_old_periods()
        self._handler.has_peer_workers = peer_count > 0
        self._handler.traces.is_store_full = self._store.get_size() > config.max_store_size
        self._run_periodic_tasks()

    def _run_periodic_tasks(self) -> None:
        for task in self._periodic_tasks:
            with capture_internal_errors("running a periodic task"):
                self._writer.try_store(task.run)

    def _process_reservations(self) -> None:
        # Before the first heartbeat, peers would count this worker's reservations as spent.
        writer = self._writer
        is_processed = self._next_maintenance and writer.try_store(self._ledger.process_requests)
        if not is_processed and writer.error:
            self._ledger.reject_pending_requests(writer.error)

    def _complete_flushes(self) -> None:
        writer, pending = self._writer, self._pending
        for epoch, flush in list(pending.flushes.items()):
            is_complete = (
                flush.until == "stored"
                or (flush.until == "idle" and self._is_idle())
                or (pending.oldest_epoch > epoch and not writer.has_changes)
            )
            is_expired = time.monotonic() > flush.deadline
            is_expired |= flush.until == "stored" and writer.error is not None
            if is_expired or (is_complete and (writer.is_saved or writer.is_broken)):
                del pending.flushes[epoch]
                if writer.is_saved:
                    self._run_periodic_tasks()
                is_stored = writer.is_saved and not writer.has_rejected_batch
                writer.has_rejected_batch &= (
                    is_expired or not flush.is_reported or bool(pending.flushes)
                )
                flush.future.set_result(is_complete and is_stored)

    def _is_behind(self) -> bool:
        is_spilling = self._writer.error is None and any(queue.is_behind for queue in self._queues)
        return is_spilling or bool(self._ledger_client.requests)

    def _is_idle(self) -> bool:
        return all(queue.is_idle for queue in self._queues) and not self._count_unqueued_work()

    def _is_finished(self) -> bool:
        commands, writer = self._commands, self._writer
        is_replaced = not (commands.adopts_work or commands.open_traces)
        is_written = (writer.is_saved and not writer.has_changes) or writer.is_broken
        is_drained = is_replaced and is_written and self._is_idle()
        return commands.is_empty and (commands.is_stopping or is_drained)

    def _count_unqueued_work(self) -> int:
        """The pending work that is in no durable queue."""
        return self._pending.total - sum(queue.unfinished_count for queue in self._queues)

    def _stop(self) -> None:
        """Commit what there is, and leave the unfinished work to the next process."""
        self._commit()
        self._process_reservations()
        self._writer.try_store(self._release_worker)
        self._writer.discard_buffer()
        self._log_unfinished_work()
        for queue in self._collections.values():
            queue.abandon_items()
        for online_queue in self._handler.online_queues.values():
            online_queue.abandon_inputs()
        for sink_queue in self._sinks:
            sink_queue.release_waiters()
        for callback in self._writer.after_commit:
            callback()
        for flush in self._pending.flushes.values():
            flush.future.set_result(False)
        self._store.close()

    def _release_worker(self) -> None:
        with self._store.begin_write() as db:
            workers.release_worker(db, self._writer.worker_id)

    def _log_unfinished_work(self) -> None:
        lost_count = sum(queue.unstored_count for queue in self._queues)
        stored_count = sum(queue.unfinished_count for queue in self._queues) - lost_count
        for count, outcome in ((stored_count, "wait in the store"), (lost_count, "are lost")):
            if count:
                log_once(
                    f"Stopping with {count} scores not yet judged or delivered. They {outcome}."
                )
        if count := self._count_unqueued_work():
            log_once(
                f"Stopping with {count} unfinished work items that were only in memory, such as "
                "an OnlineEvaluation's inputs or feedback. They are lost. Raise exit_timeout=."
            )
