"""Assign a numbered marker to each personal identifier, such as `[masked: IBAN KQZD2]`.

The letters are random for each trace, and the number counts its distinct values. The letters keep
markers apart where traces meet: in a conversation, whose turns may come from several processes.
"""

import re
from collections import OrderedDict
from itertools import count
from random import SystemRandom
from weakref import WeakKeyDictionary

from evalr_tracing._privacy.secrets import MARKER_START, format_marker

_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"  # without vowels, so that they form no word
_LETTER_COUNT = 4
_MAX_CONVERSATION_MARKERS = 20_000

NUMBERED_MARKER = re.compile(
    rf"{re.escape(MARKER_START)}(?P<kind>[A-Za-z ]{{1,30}}) [{_LETTERS}]{{{_LETTER_COUNT}}}\d+\]"
)


class Numbering:
    """The markers of one trace. The application's threads and the scheduler may share it."""

    def __init__(self) -> None:
        self.markers: dict[str, str] = {}  # by the value without its separators
        self._letters = "".join(SystemRandom().choices(_LETTERS, k=_LETTER_COUNT))
        self._numbers = count(1)

    def assign_marker(self, kind: str, value: str, thread_id: str | None) -> str:
        """A value keeps the marker that it has in this trace, or else in an earlier turn."""
        key = hash((thread_id, value))  # so that the value does not outlive its trace in memory
        marker = self.markers.get(value) or self.markers.setdefault(
            value,
            _conversation_markers.get(key)
            or format_marker(f"{kind} {self._letters}{next(self._numbers)}"),
        )
        if thread_id is not None:
            _conversation_markers.setdefault(key, marker)
            if len(_conversation_markers) > _MAX_CONVERSATION_MARKERS:
                _conversation_markers.popitem(last=False)
        return marker


_conversation_markers: OrderedDict[int, str] = OrderedDict()
numbering_by_trace: WeakKeyDictionary[object, Numbering] = WeakKeyDictionary()
