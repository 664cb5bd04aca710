"""The queues of the application's sinks, and of the sinks of each `OnlineEvaluation`."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from weakref import WeakValueDictionary

from evalr_tracing._model.scores import Score, Sink
from evalr_tracing._store.batch import DELETED_PREFIX, Removal
from evalr_tracing._worker.pending import PendingResult
from evalr_tracing._worker.sink_queue import SinkQueue


class SinkRegistry:
    """A queue is released once its owner is garbage and it has nothing left to deliver."""

    def __init__(
        self, sinks: Sequence[Sink], create_queue: Callable[[Sink, str], SinkQueue]
    ) -> None:
        self._create_queue = create_queue
        self._queues: WeakValueDictionary[int, SinkQueue] = WeakValueDictionary()
        self._busy_queues: set[SinkQueue] = set()
        self._application_queues = [self.get_queue(sink) for sink in sinks]

    def __iter__(self) -> Iterator[SinkQueue]:
        return self._queues.values()

    def get_queue(self, sink: Sink, owner: str = "") -> SinkQueue:
        """The caller must keep a reference. The name lets a later process resume the queue."""
        queue = self._queues.get(id(sink))
        if queue is None:
            base = f"{owner} {type(sink).__name__}".strip()
            names = (f"{base} #{number}" if number > 1 else base for number in count(1))
            used_names = {other.sink_name for other in self}
            name = next(name for name in names if name not in used_names)
            queue = self._queues[id(sink)] = self._create_queue(sink, name)
        return queue

    def deliver_scores(
        self,
        scores: Sequence[Score],
        epoch: int,
        extra_queues: Sequence[SinkQueue] = (),
        waiter: PendingResult | None = None,
    ) -> None:
        """`waiter` is completed once more for the first attempt on each sink."""
        for queue in {*self._application_queues, *extra_queues} if scores else ():
            queue.add_scores(scores, epoch, waiter)
            self._busy_queues.add(queue)

    def remove_score(self, score_id: str, epoch: int) -> None:
        """Queue a removal for each sink that supports one, whether or not it got the score."""
        for queue in self:
            if hasattr(queue.sink, "remove_score"):
                items = (DELETED_PREFIX + score_id,)
                queue.enqueue_item(Removal(queue=queue.name, items=items, epoch=epoch))

    def release_empty_queues(self) -> None:
        self._busy_queues = {queue for queue in self if not queue.is_empty}
