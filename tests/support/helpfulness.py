"""A user's input and verdict types, and a language model on loopback that gives the verdict."""

import os

from pydantic import BaseModel, Field

from tests.support.model_server import ModelServer, Reply

# Otherwise DSPy downloads a price list on its first call, also in a test's child process.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"


class Thread(BaseModel):
    request: str = Field(description="What the customer asked")
    reply: str


class Helpfulness(BaseModel):
    """Whether the reply helps the customer."""

    rating: int = Field(ge=1, le=5, description="How helpful is the reply?")
    resolved: bool
    reason: str | None = None


THREAD = Thread(request="Where is my order?", reply="It ships tomorrow.")


def build_dspy_reply(**fields):
    """A reply in the format of DSPy's default adapter."""
    return Reply(content="\n".join(f"<{name}>\n{text}\n</{name}>" for name, text in fields.items()))


class HelpfulnessServer(ModelServer):
    """Implements OpenAI's Chat Completions, and the Responses API that DSPy uses by default."""

    def __init__(self, **options):
        reply = build_dspy_reply(rating=2, resolved=False, reason="It gives no date.")
        super().__init__(respond=lambda request: reply, **options)

    def _build_valid_body(self, request, content):
        if not request.path.endswith("/responses"):
            return super()._build_valid_body(request, content)
        request.usage = request.size // 4, len(content) // 4
        text = {"type": "output_text", "text": content, "annotations": []}
        return {
            "id": "resp_1",
            "object": "response",
            "status": "completed",
            "model": request.body["model"],
            "output": [{"type": "message", "id": "msg_1", "role": "assistant", "content": [text]}],
            "usage": dict(zip(("input_tokens", "output_tokens"), request.usage, strict=True)),
        }
