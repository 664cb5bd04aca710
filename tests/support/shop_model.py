"""A scripted support agent behind OpenAI's and Anthropic's protocols, for the framework tests.

It follows its script. Without one, it calls each tool that it is offered once, and then answers.
"""

import json
from collections import deque
from itertools import count
from typing import NamedTuple

from tests.support.model_server import ModelServer, Reply
from tests.support.responses import build_message_item

ANSWER = "Refunds are accepted within 30 days of delivery."
INPUT_TOKENS, OUTPUT_TOKENS = 100, 20


class ToolUse(NamedTuple):
    name: str
    arguments: dict


class ShopModel(ModelServer):
    def __init__(self):
        super().__init__(respond=self._respond)
        self._replies = deque()
        self._ids = count(1)

    def add_replies(self, *replies):
        """Each reply is a text, a `ToolUse`, or a list of the protocol's own output items."""
        self._replies.extend(replies)

    def _respond(self, request):
        body, path = request.body, request.path.partition("?")[0]
        reply = self._replies.popleft() if self._replies else _choose_reply(body)
        envelope = {"id": f"id_{next(self._ids)}", "model": body["model"]}
        if path.endswith("/responses"):
            return Reply(body=_build_response(envelope, reply))
        if path.endswith("/messages"):
            return Reply(body=_build_anthropic_message(envelope, reply))
        return _build_chat_reply(envelope, reply, body.get("stream"))


def _choose_reply(body):
    roles = [message["role"] for message in reversed(body["messages"])]
    if tools := body.get("tools", [])[roles[: roles.index("user")].count("tool") :]:
        tool = tools[0]["function"]
        return ToolUse(tool["name"], dict.fromkeys(tool["parameters"]["properties"], "refunds"))
    return ANSWER


def _build_chat_reply(envelope, reply, is_stream):
    message, finish_reason = {"role": "assistant", "content": reply}, "stop"
    if isinstance(reply, ToolUse):
        function = {"name": reply.name, "arguments": json.dumps(reply.arguments)}
        call = {"index": 0, "id": envelope["id"], "type": "function", "function": function}
        message, finish_reason = message | {"content": None, "tool_calls": [call]}, "tool_calls"
    choice = {"index": 0, "finish_reason": finish_reason}
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    body = envelope | {"created": 1, "usage": usage | {"total_tokens": sum(usage.values())}}
    if not is_stream:
        choices = [choice | {"message": message}]
        return Reply(body=body | {"object": "chat.completion", "choices": choices})
    body |= {"object": "chat.completion.chunk"}
    chunks = (body | {"choices": [choice | {"delta": message}]}, body | {"choices": []})
    events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
    return Reply(body=events.encode(), headers={"content-type": "text/event-stream"})


def _build_response(envelope, reply):
    match reply:
        case ToolUse(name, arguments):
            call = {"call_id": envelope["id"], "name": name, "arguments": json.dumps(arguments)}
            reply = [{"type": "function_call", "id": envelope["id"]} | call]
        case str():
            reply = [build_message_item(reply)]
    usage = {
        "input_tokens": INPUT_TOKENS,
        "output_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    options = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    response = {"object": "response", "status": "completed", "created_at": 1, "output": reply}
    return envelope | options | response | {"usage": usage}


def _build_anthropic_message(envelope, reply):
    stop_reason = "tool_use" if isinstance(reply, ToolUse) else "end_turn"
    match reply:
        case ToolUse(name, arguments):
            reply = [{"type": "tool_use", "id": envelope["id"], "name": name, "input": arguments}]
        case str():
            reply = [{"type": "text", "text": reply}]
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    message = {"type": "message", "role": "assistant", "content": reply, "usage": usage}
    return envelope | message | {"stop_reason": stop_reason}
