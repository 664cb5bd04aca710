"""Map the `faults` of failing scores to highlighted segments of the judged text."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from evalr_tracing._model.scores import Fault
from evalr_tracing.queries import ScoreWithCase

_EXCERPT_LENGTH = 260  # characters
_LEADING_CONTEXT_LENGTH = 70  # characters before the first fault


class Segment(NamedTuple):
    text: str
    failed_metrics: list[str]


class FaultIndex:
    """The faults of one subject's failing scores, indexed by field and turn."""

    def __init__(self, judged: Iterable[ScoreWithCase]) -> None:
        self._by_location: dict[tuple[str, int | None], list[tuple[str, Fault]]] = {}
        for score in (item.score for item in judged):
            for fault in score.faults if score.passed is False else ():
                entries = self._by_location.setdefault((fault.field, fault.turn), [])
                entries.append((score.name, fault))

    def has_faults(self, field: str) -> bool:
        return bool(self._get_faults(field))

    def get_item_metrics(self, field: str, number: int) -> list[str]:
        """Return the metrics that failed on passage or tool call `number`."""
        return sorted({name for name, fault in self._get_faults(field) if fault.number == number})

    def get_turn_metrics(self, number: int) -> list[str]:
        return sorted({name for name, _ in self._get_faults("turns", number)})

    def list_turns(self) -> list[int]:
        return sorted(turn for _, turn in self._by_location if turn)

    def split_segments(self, text: str, field: str, turn: int | None = None) -> Iterator[Segment]:
        """Split `text` at the start and end offsets of each fault."""
        changes: defaultdict[int, Counter[str]] = defaultdict(Counter)
        for name, fault in self._get_faults(field, turn):
            changes[min(fault.start, len(text))][name] += 1
            changes[min(fault.end, len(text))][name] -= 1
        active: Counter[str] = Counter()
        for start, end in pairwise(sorted({0, len(text), *changes})):
            active += changes[start]
            yield Segment(text[start:end], sorted(active))

    def build_excerpt(self, text: str, field: str, turn: int | None = None) -> Iterator[Segment]:
        """Return the segments of an excerpt that starts shortly before the first fault."""
        first = min((fault.start for _, fault in self._get_faults(field, turn)), default=0)
        start = max(0, min(first - _LEADING_CONTEXT_LENGTH, len(text) - _EXCERPT_LENGTH))
        end, offset = start + _EXCERPT_LENGTH, 0
        if start:
            yield Segment("…", [])
        for segment in self.split_segments(text[:end], field, turn):
            if visible := segment.text[max(0, start - offset) :]:
                yield Segment(visible, segment.failed_metrics)
            offset += len(segment.text)
        if end < len(text):
            yield Segment("…", [])

    def _get_faults(self, field: str, turn: int | None = None) -> list[tuple[str, Fault]]:
        return self._by_location.get((field, turn), [])
