"""Turn any vendor's message, response or stream into text, reasoning, tool calls and usage.

`vendors/` has one module for each format. Nothing outside this package knows a format.
"""

from evalr_tracing._ingest.messages.content import decode_json, to_parameters
from evalr_tracing._ingest.messages.exchange import (
    extract_passages,
    extract_tool_calls,
    get_latest_exchange,
    iter_messages_backwards,
    parse_tool_result,
)
from evalr_tracing._ingest.messages.model import Call, Message, Result
from evalr_tracing._ingest.messages.streams import StreamReader, extract_response_usage
from evalr_tracing._ingest.messages.text import (
    ExtractedText,
    describe_unrecognized_response,
    extract_reasoning,
    extract_text,
)

__all__ = [
    "Call",
    "ExtractedText",
    "Message",
    "Result",
    "StreamReader",
    "decode_json",
    "describe_unrecognized_response",
    "extract_passages",
    "extract_reasoning",
    "extract_response_usage",
    "extract_text",
    "extract_tool_calls",
    "get_latest_exchange",
    "iter_messages_backwards",
    "parse_tool_result",
    "to_parameters",
]
