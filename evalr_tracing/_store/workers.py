"""Worker heartbeats, and the release of expired workers' work."""

import os
import socket
import time
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, Integer, Row, case, cast

from evalr_tracing._store.bulk import insert_rows
from evalr_tracing._store.schema import UNASSIGNED, work, workers

LEASE_SECONDS = 15
_ALL_WORKERS = workers.select()


def register_worker(db: Connection, worker: str) -> None:
    """Call whenever `worker` acquires work: only a registered worker's lease can expire."""
    insert_rows(db, workers, [(worker, _get_host_id(), os.getpid(), time.time_ns())], "replace")


def record_heartbeat(db: Connection, worker: str, *, expire_leases: bool) -> int:
    """Record a heartbeat, release the work of dead workers, and return the live peer count.

    Pass `expire_leases=False` just after a store outage, when no peer could record a heartbeat.
    """
    now, host = time.time_ns(), _get_host_id()
    register_worker(db, worker)
    peers = [row for row in db.execute(_ALL_WORKERS) if row.id != worker]
    lease_cutoff = now - LEASE_SECONDS * 10**9 if expire_leases else 0
    dead = [peer for peer in peers if peer.beat < lease_cutoff or _has_exited(peer, host)]
    for peer in dead:
        release_worker(db, peer.id, crashed=True)
    return len(peers) - len(dead)


def release_worker(db: Connection, worker: str, *, crashed: bool = False) -> None:
    updates: dict[str, Any] = {"holder": UNASSIGNED, "running": False, "announced": 0}
    # Reset retry delays: the next worker may be able to reach the judge or the sink.
    now = time.time_ns()
    updates["due"] = case((work.c.due > now, now), else_=work.c.due)
    if crashed:
        # Running work may already have incurred cost, so its retry is charged to the budget again.
        updates["admitted"] = work.c.admitted & ~work.c.running
        updates["crashes"] = work.c.crashes + cast(work.c.running, Integer)
    db.execute(work.update().where(work.c.holder == worker).values(updates))
    db.execute(workers.delete().where(workers.c.id == worker))


def _get_host_id() -> str:
    """Return an id that is equal only for processes in the same PID namespace."""
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace}".strip()


def _has_exited(peer: Row[Any], host: str) -> bool:
    """Detect a local peer's exit, so that a restart need not wait for its lease to expire."""
    if peer.host != host or os.name != "posix":
        return False
    try:
        os.kill(peer.pid, 0)  # signal 0 only asks whether the process exists
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
