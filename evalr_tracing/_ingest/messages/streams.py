"""Read the chunks and the usage of live SDK objects. This runs on the application's thread."""

from collections.abc import Callable

from evalr_tracing._ingest.messages.content import decode_json, to_parameters
from evalr_tracing._ingest.messages.fields import get_fields, get_string
from evalr_tracing._ingest.messages.model import StreamState
from evalr_tracing._ingest.messages.vendors import CHUNK_READERS, USAGE_READERS, generic, langchain
from evalr_tracing._model.records import Fields

_USAGE_KEYS = frozenset(("usage", "usage_metadata", "usageMetadata", "eval_count"))
_COUNT_KEYS = ("input_tokens", "output_tokens")


def extract_response_usage(response: object) -> Fields | None:
    """The model and token counts of a vendor's response, or None for any other value."""
    fields = get_fields(response)
    if "raw" in fields:  # LlamaIndex, and LangChain with include_raw=True
        fields = get_fields(fields["raw"])
    if fields.keys().isdisjoint(_USAGE_KEYS):
        return None
    return next(filter(None, (read_usage(fields) for read_usage in USAGE_READERS)), None)


class StreamReader(StreamState):
    """Accumulates one stream, which may hold the chunks of several model calls and vendors."""

    _last_reader: Callable[[Fields, StreamState], str | None] | None = None

    def read_chunk(self, chunk: object) -> str | None:
        """Return the answer text in `chunk`, which may be empty, or None if it is not a chunk."""
        fields = get_fields(chunk)
        if self._last_reader and (text := self._last_reader(fields, self)) is not None:
            return text
        if type(chunk) in (tuple, list) and (message := langchain.find_streamed_message(chunk)):
            return self.read_chunk(message)
        if "type" not in fields and (name := type(chunk).__name__).endswith("MessageChunk"):
            fields = {**fields, "type": name}
        if "raw" in fields and "delta" in fields:  # LlamaIndex
            self._read_vendor_chunk(get_fields(fields["raw"]))
            return generic.read_chunk(fields, self) or ""
        if (text := self._read_vendor_chunk(_unwrap_event(fields))) is not None:
            return text
        if usage := extract_response_usage(chunk):
            # A stream helper's final response repeats the usage of the chunks before it.
            last_usage = next(reversed(self.usages.values()), {})
            is_repeat = all(usage.get(key) == last_usage.get(key) for key in _COUNT_KEYS)
            if not (self.has_vendor_chunks and is_repeat):
                self.add_usage(usage)
            return None
        # A stream helper repeats each of the vendor's deltas in an event of its own.
        return None if self.has_vendor_chunks else generic.read_chunk(fields, self)

    def get_usages(self) -> list[Fields]:
        """The usage of each model call. Without token counts, only the model is known."""
        model = {"model": self.model} if self.model else {}
        return [model | usage for usage in self.usages.values()] or ([model] if model else [])

    def get_tool_calls(self) -> list[Fields]:
        calls = []
        for name, fragments in self.calls:
            structured = [fragment for fragment in fragments if type(fragment) is not str]
            arguments = structured[0] if structured else decode_json("".join(map(str, fragments)))
            calls.append({"name": name, "input_parameters": to_parameters(arguments or None)})
        return calls

    def _read_vendor_chunk(self, fields: Fields) -> str | None:
        for read_chunk in CHUNK_READERS:
            if (text := read_chunk(fields, self)) is not None:
                self._last_reader, self.has_vendor_chunks = read_chunk, True
                return text
        return None


def _unwrap_event(fields: Fields) -> Fields:
    """The vendor's chunk inside an event of a stream helper, OpenAI Agents or InvokeModel."""
    match get_string(fields, "type"):
        case "chunk" if "chunk" in fields:
            return get_fields(fields["chunk"])
        case "raw_response_event":
            return get_fields(fields.get("data"))
    if type(data := get_fields(fields.get("chunk")).get("bytes")) is bytes:
        return get_fields(decode_json(data.decode(errors="replace")))
    return fields
