"""The `worker` command."""

import signal
import sys
import threading
from contextlib import closing

from evalr_tracing.cli.options import ModuleArgument
lazy from evalr_tracing._runtime import state
lazy from evalr_tracing._runtime.runtime import build_runtime
lazy from evalr_tracing._store.database import Store, StoreError
lazy from evalr_tracing._worker.broker import QUEUE_NAME
lazy from evalr_tracing.celery import Celery, register  # type: ignore[attr-defined]
lazy from evalr_tracing.cli.application import load_application_settings


def run_command(module: ModuleArgument = None) -> None:
    """Judge what applications record, from the store or as a Celery worker, until stopped."""
    settings = load_application_settings(module)
    runtime = build_runtime(settings.model_copy(update={"record_only": False, "enabled": True}))
    try:
        with closing(Store(runtime.config.location)) as store, store.begin_read():
            pass
    except StoreError as error:
        if not error.is_transient:
            raise
    state.install_runtime(runtime)
    runtime.worker.start()
    names = ", ".join(runtime.config.collections)
    print(f"Judging {names} from {runtime.config.location}", file=sys.stderr, flush=True)
    if settings.broker is None:
        # A normal exit releases this worker's work at once, without waiting for its lease.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        threading.Event().wait()
    else:
        _run_celery(settings.broker)


def _run_celery(broker: str) -> None:
    app = Celery(broker=broker)
    app.conf.update(broker_connection_max_retries=None, worker_enable_remote_control=False)
    register(app)
    # One task at a time is enough, because a task only submits its work to the scheduler.
    options = ["--pool=solo", "--prefetch-multiplier=1", f"--queues={QUEUE_NAME}"]
    app.worker_main(["--quiet", "worker", *options, "--without-mingle", "--without-gossip"])
