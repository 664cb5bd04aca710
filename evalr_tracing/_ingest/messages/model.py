"""The vendor-neutral form of a message and of a stream."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from evalr_tracing._model.records import Fields


class Text(NamedTuple):
    text: str


class Reasoning(NamedTuple):
    text: str


class Passage(NamedTuple):
    text: str


class Media:
    """An image, audio, video or file part. Its data is not kept."""


class Call(NamedTuple):
    id: object
    name: str
    arguments: object
    type: Literal["FUNCTION", "MCP"] = "FUNCTION"


class Result(NamedTuple):
    call_id: object
    output: object
    error: str | None = None
    is_evidence: bool = True  # False for a search, whose evidence comes as `Passage` parts


type Part = Text | Reasoning | Passage | Media | Call | Result
type Parts = Iterator[Part]


@dataclass(slots=True)
class Message:
    role: str
    text: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    passages: list[str] = field(default_factory=list)
    media_count: int = 0
    # The content if no part of it is recognized, "" if all is in the fields above, and None if the
    # source has no content field.
    content: object = None

    @property
    def has_pending_calls(self) -> bool:
        """Whether the model waits for the application. A server tool's call has its result."""
        answered_ids = {str(result.call_id) for result in self.results}
        return any(str(call.id) not in answered_ids for call in self.calls)


class StreamState:
    """What a stream's chunks hold besides the answer, up to `remaining_size` characters."""

    def __init__(self, max_size: int) -> None:
        self.remaining_size = max_size
        self.reasoning: list[str] = []
        self.calls: list[tuple[str, list[object]]] = []  # name, and fragments of the arguments
        self.usages: dict[object, Fields] = {}  # by a key that identifies one model call
        self.media_count = 0
        self.model: str | None = None
        self.is_commentary = False  # whether the current text precedes the answer
        self.has_vendor_chunks = False
        self._open_calls: dict[object, list[object]] = {}

    def add_reasoning(self, text: object) -> None:
        if type(text) is str and self.remaining_size > 0:
            self.remaining_size -= len(text) + 1
            self.reasoning.append(text)

    def add_call_delta(self, index: object, name: object, arguments: object) -> None:
        """A `name` starts a call at `index`. Later deltas for `index` extend its arguments."""
        if self.remaining_size <= 0:
            return
        if name and type(name) is str:
            self.remaining_size -= len(name)
            self._open_calls[index] = []
            self.calls.append((name, self._open_calls[index]))
        if arguments and index in self._open_calls:
            self.remaining_size -= len(arguments) if type(arguments) is str else 1
            self._open_calls[index].append(arguments)

    def add_usage(self, usage: Fields | None, key: object = None) -> None:
        """Record a model call. A repeated `key` replaces the earlier, cumulative counts."""
        if usage:
            self.usages[len(self.usages) if key is None else key] = usage
