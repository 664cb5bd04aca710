"""Update each alert's shared state, and send each resulting message from one process."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import Connection

from evalr_tracing._alerts.keys import index_alerts
from evalr_tracing._alerts.notifier import SendFailure, send_alert
from evalr_tracing._alerts.triggers import AlertState, PendingMessage, Sample, build_trigger
from evalr_tracing._backoff import compute_backoff
from evalr_tracing._concurrency.executor import Callback
from evalr_tracing._concurrency.task_runner import BoundedTaskRunner
from evalr_tracing._logging import log_once
from evalr_tracing._model.alerts import Alert, AlertMessage
from evalr_tracing._store.alerts import get_subject_ids, load_alert_states, save_alert_states
from evalr_tracing._store.batch import FailureKey
from evalr_tracing._worker.batch_writer import BatchWriter, CommittedBatch
from evalr_tracing._worker.config import WorkerConfig
from evalr_tracing._worker.pending import PendingWork
from evalr_tracing._worker.periodic_task import PeriodicTask

MAX_OUTBOX_SIZE = 20  # messages of one alert
_IMMEDIATE_RETRY_DELAY = 0.5
_INITIAL_BACKOFF, _MAX_BACKOFF = 2.0, 300.0
_MAX_MESSAGE_AGE = 24 * 3600.0
_LEASE_MARGIN = 15.0
_STATE_ADAPTER = TypeAdapter(AlertState)


class _SendRequest(NamedTuple):
    alert: Alert
    pending: PendingMessage
    epoch: int


async def _send_message(timeout: float, request: _SendRequest) -> SendFailure | None:
    alert, pending, _ = request
    failure = await send_alert(alert.notify, pending.message, timeout)
    if failure and not (failure.is_final or pending.tries) and failure.retry_after <= 1:
        await asyncio.sleep(failure.retry_after or _IMMEDIATE_RETRY_DELAY)
        failure = await send_alert(alert.notify, pending.message, timeout)
    if failure and time.time() > pending.raised + _MAX_MESSAGE_AGE:
        return failure._replace(is_final=True)
    return failure


class AlertTask(PeriodicTask):
    def __init__(
        self, config: WorkerConfig, writer: BatchWriter, pending: PendingWork, on_idle: Callback
    ) -> None:
        self._alerts = index_alerts(config.alerts)
        self._triggers = {key: build_trigger(alert) for key, alert in self._alerts.items()}
        self._lease_seconds = 2 * config.timeout + _LEASE_MARGIN
        self._writer = writer
        self._pending = pending
        self._runner = BoundedTaskRunner(
            partial(_send_message, config.timeout), on_idle, concurrency=len(self._alerts)
        )
        # These two are not in the stored state yet.
        self._samples: defaultdict[str, list[Sample]] = defaultdict(list)
        self._send_results: dict[str, SendFailure | None] = {}

    def on_commit(self, committed: Sequence[CommittedBatch]) -> None:
        for batch, replaced_scores, _ in committed:
            for key, trigger in self._triggers.items():
                self._samples[key] += trigger.extract_samples(batch, replaced_scores)
        for request, failure in self._runner.take_results():
            self._pending.complete(request.epoch, 1)
            self._send_results[request.pending.id] = failure
            if failure:
                self._record_failure(request.pending.message, failure)
        if self._send_results or any(self._samples.values()):  # at once, before a flush can end
            self._writer.try_store(self.run)

    def run(self) -> None:
        due_messages: list[tuple[Alert, PendingMessage]] = []
        with self._writer.store.begin_write() as db:
            stored = load_alert_states(db, self._alerts)
            for key, alert in self._alerts.items():
                state = _STATE_ADAPTER.validate_json(stored.get(key, "{}"))
                self._update_state(db, key, state)
                # Only the first is sent, so that a recovery never overtakes its incident.
                if state.outbox and (first := state.outbox[0]).due <= time.time():
                    first.due = time.time() + self._lease_seconds
                    message = _resolve_examples(db, first.message)
                    due_messages.append((alert, replace(first, message=message)))
                if (content := _STATE_ADAPTER.dump_json(state).decode()) != stored.get(key):
                    save_alert_states(db, {key: content})
        self._samples.clear()
        self._send_results.clear()
        epoch = self._pending.add(len(due_messages), self._pending.flush_epoch)
        self._runner.submit(_SendRequest(*entry, epoch) for entry in due_messages)

    def _update_state(self, db: Connection, key: str, state: AlertState) -> None:
        if state.outbox and (first := state.outbox[0]).id in self._send_results:
            if (failure := self._send_results[first.id]) and not failure.is_final:
                delay = compute_backoff(first.tries, initial=_INITIAL_BACKOFF, maximum=_MAX_BACKOFF)
                first.due = time.time() + max(delay, min(failure.retry_after, _MAX_BACKOFF))
                first.tries += 1
            else:
                del state.outbox[0]
        messages = self._triggers[key].update_state(db, state, self._samples[key])
        state.outbox += (PendingMessage(message=message) for message in messages)
        if len(state.outbox) > MAX_OUTBOX_SIZE:  # keep the first, which may be in flight
            del state.outbox[1 : 1 - MAX_OUTBOX_SIZE]

    def _record_failure(self, message: AlertMessage, failure: SendFailure) -> None:
        outcome = "is discarded" if failure.is_final else "will be retried"
        reason = f"A message of the alert {message.name!r} was not sent, and {outcome}."
        self._writer.batch.failure_counts[FailureKey("alerts", "error", reason)] += 1
        log_once(f"{reason} Cause: {failure.cause}. Message: {message}", cause=reason)


def _resolve_examples(db: Connection, message: AlertMessage) -> AlertMessage:
    """Replace the score ids in `message` with trace or thread ids."""
    examples = get_subject_ids(db, message.examples)
    suffix = f" Failures to look at: {', '.join(examples)}" if examples else ""
    return replace(message, text=message.text + suffix, examples=examples)
