"""Test cases, with deepeval's field names."""

from string.templatelib import Template
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from evalr_tracing._model.records import current_span
from evalr_tracing._model.text import render_template


def _render_templates(value: object) -> object:
    if isinstance(value, list | tuple):
        return [*map(_render_templates, value)]
    return render_template(value) if isinstance(value, Template) else value


class _CaseModel(BaseModel):
    # Fields that only deepeval knows are kept, for its metrics and the user's own.
    model_config = ConfigDict(extra="allow", defer_build=True)

    if not TYPE_CHECKING:  # type checkers should see the fields, not **fields

        def __init__(self, /, **fields: Any) -> None:
            try:
                self.__pydantic_validator__.validate_python(fields, self_instance=self)
            except ValidationError:
                if current_span.get():
                    # Live traffic must not fail. The worker validates again and records the cause.
                    self.__setstate__(self.model_construct(**fields).__getstate__())
                    return
            else:
                return
            # Template strings are rendered only now, so that valid fields pay nothing for them.
            fields = {name: _render_templates(value) for name, value in fields.items()}
            self.__pydantic_validator__.validate_python(fields, self_instance=self)

        __init__.__pydantic_base_init__ = True  # keeps model_validate strict, and in Rust


class ToolCall(_CaseModel):
    """One call of a tool or a retriever."""

    name: str
    type: Literal["FUNCTION", "MCP", "RETRIEVER"] = "FUNCTION"
    description: str | None = None
    reasoning: str | None = None
    input_parameters: dict[str, Any] | None = None
    output: Any = None
    error: str | None = None


class RetrievedContextData(_CaseModel):
    """A retrieved passage and its source."""

    context: str
    source: str | None = None


class _WithEvidence(_CaseModel):
    retrieval_context: list[str] | list[str | RetrievedContextData] | None = None
    tools_called: list[ToolCall] | None = None
    metadata: dict[str, Any] | None = None

    @property
    def passages(self) -> list[str]:
        """The text of each retrieved passage."""
        return [p if isinstance(p, str) else p.context for p in self.retrieval_context or ()]


class Turn(_WithEvidence):
    """One message of a conversation."""

    role: Literal["user", "assistant"]
    content: str
    user_id: str | None = None


class LLMTestCase(_WithEvidence):
    """One input and the application's output for it.

    For a span or a trace, `steps` (every tool and retriever span below it, in order),
    `tools_called` and `completion_time` (seconds) are filled in where they are not given. So is
    `history`, the conversation before `input`, which judges read as context.
    """

    input: str | None = None
    actual_output: str | None = None
    expected_output: str | None = None
    context: list[str] | None = None
    expected_tools: list[ToolCall] | None = None
    steps: list[ToolCall] | None = None
    history: list[Turn] | None = None
    completion_time: float | None = None
    token_cost: float | None = None
    name: str | None = None
    tags: list[str] | None = None


class ConversationalTestCase(_CaseModel):
    """A conversation of several turns."""

    turns: list[Turn]
    chatbot_role: str | None = None
    scenario: str | None = None
    expected_outcome: str | None = None
    user_description: str | None = None
    context: list[str] | None = None
    metadata: dict[str, Any] | None = None
    name: str | None = None
    tags: list[str] | None = None


Case = LLMTestCase | ConversationalTestCase
