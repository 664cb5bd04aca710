"""Combine a stream's chunks into one output. Text is joined, also inside a vendor's chunks."""

from codecs import utf_8_decode
from itertools import groupby
from typing import Any

from evalr_tracing._model.records import Fields
from evalr_tracing.tracing.capture.snapshot import ITEM_SIZE, MAX_TEXT, Snapshot, truncate_text
lazy from evalr_tracing._ingest.messages import StreamReader
lazy from evalr_tracing._model.reasoning import split_reasoning

_TRUNCATION_MARKER = "[cut: the rest of the stream]"
_EVENT_TYPE_KEYS = ("type", "event")
_EVENT_TEXT_KEYS = ("text", "content", "token", "data")


class ChunkBuffer:
    def __init__(self, secrets: set[str], *, joins_text: bool) -> None:
        self.items: list[Any] = []
        self._secrets = secrets
        self._joins_text = joins_text  # a retriever's strings are passages, not pieces of one text
        self._reader: StreamReader | None = None
        self._has_model_text = False  # if so, chunks without text are protocol events
        self._is_truncated = False

    def add_chunk(self, chunk: Any, remaining_size: int) -> int:
        """Return the new remaining size. A full buffer still reads usage, which comes last."""
        if type(chunk) is not str and type(chunk) is not bytes and self._joins_text:
            if self._reader is None:
                self._reader = StreamReader(MAX_TEXT)
            try:
                text = self._reader.read_chunk(chunk)
            except Exception:  # an object that only resembles a vendor's chunk
                text = None
            if text:
                chunk, self._has_model_text = text, True
                if (new_size := remaining_size - len(text) - 1) > 0:
                    self.items.append(text)
                    return new_size
            elif text is not None or self._has_model_text:
                return remaining_size
        if remaining_size <= 0:
            self._is_truncated = True
            return remaining_size
        if type(chunk) is str or type(chunk) is bytes:
            self._is_truncated = len(chunk) > remaining_size
            self.items.append(chunk[:remaining_size])
            return remaining_size - len(chunk) - 1
        snapshot = Snapshot(self._secrets, remaining_size)
        self.items.append(snapshot.copy_value(chunk))
        return snapshot.remaining_size - ITEM_SIZE

    def get_usages(self) -> list[Fields]:
        return self._reader.get_usages() if self._reader else []

    def build_output(self) -> tuple[object, str]:
        """Empty the buffer, and return the output (a string if possible) and the reasoning."""
        parts, reader = self.items.copy(), self._reader
        self.items.clear()
        if self._has_model_text:
            parts = [part for part in parts if type(part) is str]
        elif reader:
            parts += reader.get_tool_calls()
        if self._joins_text:
            parts = _join_runs(parts)
        if self._is_truncated and parts and type(parts[-1]) is str:
            parts[-1] = _mark_truncation(parts[-1])
        elif self._is_truncated:
            parts.append(_TRUNCATION_MARKER)
        reasoning = "".join(reader.reasoning) if reader else ""
        if reader and reasoning and reader.remaining_size <= 0:
            reasoning = _mark_truncation(reasoning)
        if self._joins_text and len(parts) == 1 and type(parts[0]) is str:
            tagged_reasoning, answer = split_reasoning(parts[0])
            return answer, reasoning + tagged_reasoning
        return parts or None, reasoning


def _mark_truncation(text: str) -> str:
    limit = min(len(text), MAX_TEXT - len(_TRUNCATION_MARKER))
    return truncate_text(text, limit) + _TRUNCATION_MARKER


def _join_runs(parts: list[Any]) -> list[Any]:
    """Masking runs after this, so it sees a secret that spans several chunks."""
    try:
        return ["".join(parts)] if parts else []
    except TypeError:  # not all are strings
        return [
            part for key, run in groupby(parts, _get_run_key) for part in _join_run(key, [*run])
        ]


def _get_run_key(part: Any) -> object:
    """Events of one type that differ only in their text, such as tokens, form a run."""
    if type(part) is dict and not part.keys().isdisjoint(_EVENT_TYPE_KEYS):
        for key in _EVENT_TEXT_KEYS:
            if type(part.get(key)) is str:
                return key, part | {key: None}
    return type(part)


def _join_run(run_key: object, run: list[Any]) -> list[Any]:
    if isinstance(run_key, tuple):
        text_key = run_key[0]
        return [run[0] | {text_key: "".join(event[text_key] for event in run)}]
    if run_key is bytes:
        data = b"".join(run)
        try:
            return [utf_8_decode(data)[0]]  # which allows an incomplete last character
        except UnicodeDecodeError:
            return [f"<{len(data):,} bytes>"]
    return ["".join(run)] if run_key is str else run
