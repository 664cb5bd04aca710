"""The test-case types, under the module name that deepeval gives them."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any, Literal

from evalr_tracing._model.cases import (
    ConversationalTestCase,
    LLMTestCase,
    RetrievedContextData,
    ToolCall,
    Turn,
)

__all__ = [
    "ConversationalTestCase",
    "LLMTestCase",
    "LLMTestCaseParams",
    "MCPServer",
    "MultiTurnParams",
    "RetrievedContextData",
    "SingleTurnParams",
    "ToolCall",
    "ToolCallParams",
    "ToolCallType",
    "Turn",
    "TurnParams",
]


class ToolCallType(StrEnum):
    """The values of `ToolCall.type`."""

    FUNCTION = "FUNCTION"
    MCP = "MCP"
    RETRIEVER = "RETRIEVER"


@dataclass
class MCPServer:
    """An item of a test case's `mcp_servers`, which a metric receives as a dictionary."""

    server_name: str
    transport: Literal["stdio", "sse", "streamable-http"] | None = None
    available_tools: list[Any] | None = None
    available_resources: list[Any] | None = None
    available_prompts: list[Any] | None = None


class SingleTurnParams(StrEnum):
    """The fields that `GEval(evaluation_params=...)` may read."""

    INPUT = auto()
    ACTUAL_OUTPUT = auto()
    EXPECTED_OUTPUT = auto()
    CONTEXT = auto()
    RETRIEVAL_CONTEXT = auto()
    METADATA = auto()
    TAGS = auto()
    TOOLS_CALLED = auto()
    EXPECTED_TOOLS = auto()


class MultiTurnParams(StrEnum):
    """The fields that `ConversationalGEval(evaluation_params=...)` may read."""

    ROLE = auto()
    CONTENT = auto()
    METADATA = auto()
    TAGS = auto()
    SCENARIO = auto()
    EXPECTED_OUTCOME = auto()
    CONTEXT = auto()
    USER_DESCRIPTION = auto()
    RETRIEVAL_CONTEXT = auto()
    CHATBOT_ROLE = auto()
    TOOLS_CALLED = auto()


class ToolCallParams(StrEnum):
    """The parts of a tool call that `ToolCorrectness(evaluation_params=...)` may compare."""

    INPUT_PARAMETERS = auto()
    OUTPUT = auto()


# deepeval exports these two under both names.
LLMTestCaseParams = SingleTurnParams
TurnParams = MultiTurnParams
