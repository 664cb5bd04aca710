"""The interface of the scheduler's optional maintenance."""

from collections.abc import Sequence

from evalr_tracing._worker.batch_writer import CommittedBatch


class PeriodicTask:
    """Runs on the scheduler thread, and must be quick: nothing is stored meanwhile."""

    def run(self) -> None:
        """Called about once a second, and before a flush returns, while the store is available."""

    def on_commit(self, committed: Sequence[CommittedBatch]) -> None:
        """Called after each commit, which may have stored no batch."""
