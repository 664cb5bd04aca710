"""Evaluate in Celery workers. `evalr-tracing worker` does this with an application of its own."""

import time
from contextlib import suppress
from typing import Any

from evalr_tracing._concurrency.futures import EvaluationFuture
from evalr_tracing._logging import log_once
from evalr_tracing._model.errors import require_extra
from evalr_tracing._runtime import state
from evalr_tracing._worker import lifecycle
from evalr_tracing._worker.broker import QUEUE_NAME, TASK_NAME
from evalr_tracing._worker.commands import ClaimWork

with require_extra("celery"):
    from celery import Celery, signals
    from kombu import Exchange, Queue

__all__ = ["register"]

_CLAIM_TIMEOUT = 30  # seconds, after which a task leaves its work to another worker
_CLAIM_INTERVAL = 0.02


def register(app: Celery) -> None:
    """Add the evaluation task, and its queue `evalr_tracing`, to your Celery application."""
    app.task(name=TASK_NAME, ignore_result=True, shared=False)(_claim_work)
    signals.celeryd_init.connect(_add_queue)
    signals.worker_ready.connect(_start_worker)
    signals.worker_process_shutdown.connect(_stop_workers)  # a pool's children skip atexit


def _claim_work(collection: str, ids: list[str]) -> None:
    """Return once the worker has the work. Waiting for capacity spreads it over the fleet."""
    worker = state.get_runtime().worker
    if collection not in worker.config.collections:
        log_once(f"A task names the collection {collection!r}, which this worker does not define.")
        return
    deadline = time.monotonic() + _CLAIM_TIMEOUT
    with suppress(TimeoutError):
        while time.monotonic() < deadline:
            command = ClaimWork(collection, tuple(ids), EvaluationFuture())
            worker.submit_command(command)
            worker.commands.request_cycle()
            if command.future.result(deadline - time.monotonic()):
                return
            time.sleep(_CLAIM_INTERVAL)


def _add_queue(instance: Any, options: dict[str, Any], **_: object) -> None:
    """A worker that was started with -Q consumes only the queues that it was given."""
    if TASK_NAME in instance.app.tasks and not options.get("queues"):
        instance.app.amqp.queues.select_add(Queue(QUEUE_NAME, Exchange(QUEUE_NAME), QUEUE_NAME))


def _start_worker(**_: object) -> None:
    """Even with no traffic, some process must publish the work that a dead one left."""
    if (runtime := state.get_runtime()).enabled:
        runtime.worker.start()


def _stop_workers(**_: object) -> None:
    lifecycle.shut_down()
