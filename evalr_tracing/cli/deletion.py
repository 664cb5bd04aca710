"""The steps that `prune` and `forget` share: delete, wait for workers, and compact the file."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing

from sqlalchemy import Table

from evalr_tracing._model.text import format_count
from evalr_tracing._store import deletion, schema
from evalr_tracing._store.database import Store
from evalr_tracing.cli.history import open_history
from evalr_tracing.cli.output import escape_text, print_json, print_text

type DeleteRows = Callable[[Store], deletion.DeletionSteps]

_NOUN_BY_TABLE = {
    schema.traces: "trace",
    schema.spans: "span",
    schema.turns: "turn",
    schema.cases: "case",
    schema.scores: "score",
    schema.misses: "recorded error",
}
_WORKER_TIMEOUT_SECONDS = 90  # longer than the default evaluation timeout
_BUSY_TIMEOUT_SECONDS = 10
_MAX_REPEATS = 5
_MAX_SLEEP_SECONDS = 0.15
_MAX_AUTO_COMPACT_BYTES = 256 * 10**6
_INGEST_DELAY_NS = 200 * 10**6  # the time that a worker needs to receive a finished trace


def run_deletion(
    location: str | None, delete_rows: DeleteRows, *, compact: bool, as_json: bool
) -> bool:
    """Delete, and print the row counts. Return whether the deletion is complete."""
    with open_history(location, must_exist=True) as history:
        store = Store(history.location, busy_timeout=_BUSY_TIMEOUT_SECONDS)
    row_counts: Counter[Table] = Counter()
    warnings = []
    with closing(store):
        if not _repeat_deletion(store, delete_rows, row_counts):
            warnings.append("A worker is still judging or storing this data. Run this again later.")
        if store.location.path:
            warnings += _compact_file(store, force=compact)
    counts = {noun: row_counts[table] for table, noun in _NOUN_BY_TABLE.items()}
    if as_json:
        fields = {f"{noun.split()[-1]}s": count for noun, count in counts.items()}
        print_json([{**fields, "complete": not warnings}])
    elif summary := ", ".join(format_count(count, noun) for noun, count in counts.items() if count):
        print_text(escape_text(f"Deleted {summary} from {store.location}."))
    else:
        print_text(escape_text(f"Nothing in {store.location} matches."))
    if not store.location.path:
        print_text("PostgreSQL keeps deleted rows in its files until VACUUM FULL.", stderr=True)
    print_text(*warnings, stderr=True)
    return not warnings


def _repeat_deletion(store: Store, delete_rows: DeleteRows, row_counts: Counter[Table]) -> bool:
    """Repeat until nothing matches, because workers may store results of cases held in memory."""
    had_workers = deletion.count_live_workers(store)
    row_counts += _run_steps(store, delete_rows)
    if not (had_workers or deletion.count_live_workers(store)):
        return True
    for _ in range(_MAX_REPEATS):
        if not _wait_for_workers(store):
            break
        if not (deleted := _run_steps(store, delete_rows)):
            return True
        row_counts += deleted
    return False


def _run_steps(store: Store, delete_rows: DeleteRows) -> Counter[Table]:
    row_counts: Counter[Table] = Counter()
    step_start = time.monotonic()
    for table, row_count in delete_rows(store):
        if row_count and table in _NOUN_BY_TABLE:
            row_counts[table] += row_count
        if row_count and deletion.count_live_workers(store):
            # SQLite's write lock is not fair, so leave it free for as long as this step held it.
            time.sleep(min(time.monotonic() - step_start, _MAX_SLEEP_SECONDS))
        step_start = time.monotonic()
    return row_counts


def _wait_for_workers(store: Store) -> bool:
    since = time.time_ns() + _INGEST_DELAY_NS
    return _poll_until(
        lambda: deletion.are_workers_caught_up(store, since), _WORKER_TIMEOUT_SECONDS
    )


def _poll_until(condition: Callable[[], bool], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def _compact_file(store: Store, *, force: bool) -> Iterator[str]:
    """Remove deleted content from a SQLite file. Yield a warning for each step that cannot run."""
    if (
        force
        or store.get_size() < _MAX_AUTO_COMPACT_BYTES
        or not deletion.count_live_workers(store)
    ):
        deletion.compact_database(store)
    else:
        yield (
            "The rows are overwritten, but stale copies may remain in the file. It is large and in "
            "use, and rewriting it blocks writers. Add --compact to rewrite it."
        )
    # SQLite ignores its busy timeout while another connection runs a checkpoint.
    if not _poll_until(lambda: deletion.truncate_wal(store), _BUSY_TIMEOUT_SECONDS):
        yield "A reader keeps old pages in the write-ahead log. Run this again once it has ended."
