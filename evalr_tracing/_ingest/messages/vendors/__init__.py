"""One module for each message format. Each defines those of these functions that apply to it.

On JSON-like copies, off the application's thread:

- `find_messages(value)` returns the messages in a response, or None for any other value.
- `parse_part(part)` yields the neutral parts of a content block, or nothing for an unknown block.

On the fields of live SDK objects, on the application's thread:

- `read_usage(response)` returns a response's model and token counts, or None for any other value.
- `read_chunk(chunk, stream)` returns a chunk's answer text and adds the rest to `stream`. It
  returns None for a chunk of another format.
"""

from evalr_tracing._ingest.messages.vendors import (
    anthropic,
    bedrock,
    gemini,
    generic,
    langchain,
    llama_index,
    ollama,
    openai_chat,
    openai_responses,
)

# The first function that recognizes a value wins, so the most specific formats come first.
MESSAGE_FINDERS = (
    openai_chat.find_messages,
    openai_responses.find_messages,
    gemini.find_messages,
    bedrock.find_messages,
    langchain.find_messages,
    llama_index.find_messages,
    ollama.find_messages,
)
PART_PARSERS = (
    anthropic.parse_part,
    gemini.parse_part,
    openai_responses.parse_part,
    bedrock.parse_part,
    langchain.parse_part,
    llama_index.parse_part,
    generic.parse_part,
)
USAGE_READERS = (
    openai_chat.read_usage,
    openai_responses.read_usage,
    anthropic.read_usage,
    gemini.read_usage,
    bedrock.read_usage,
    langchain.read_usage,
    ollama.read_usage,
)
CHUNK_READERS = (
    openai_chat.read_chunk,
    openai_responses.read_chunk,
    anthropic.read_chunk,
    gemini.read_chunk,
    bedrock.read_chunk,
    langchain.read_chunk,
    ollama.read_chunk,
)
