"""One answer, with reasoning and usage, in each vendor's wire format."""

ANSWER = "Refunds take 30 days."
PIECES = ["Refunds take ", "30 days."]
REASONING = "The user may be wrong."
PASSAGE = "Refunds are paid within 30 days."
# Every format reports this call: 1,000 input tokens, 800 of them cached, and 50 output tokens.
TOKENS = {"input_tokens": 1000, "output_tokens": 50, "cache_read_tokens": 800}
OPENAI_MODEL, ANTHROPIC_MODEL, GEMINI_MODEL = "gpt-6-luna", "claude-haiku-5-5", "gemini-3.8-flash"
BEDROCK_MODEL = "us.anthropic.claude-haiku-4-5-20251001-v1:0"

CHAT_USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 50,
    "total_tokens": 1050,
    "prompt_tokens_details": {"cached_tokens": 800},
}
ANTHROPIC_USAGE = {"input_tokens": 200, "output_tokens": 50, "cache_read_input_tokens": 800}
GEMINI_USAGE = {
    "promptTokenCount": 1000,
    "cachedContentTokenCount": 800,
    "candidatesTokenCount": 20,
    "thoughtsTokenCount": 30,
}
BEDROCK_USAGE = {"inputTokens": 200, "outputTokens": 50, "cacheReadInputTokens": 800}
INTERACTION_USAGE = {
    "total_input_tokens": 1000,
    "total_cached_tokens": 800,
    "total_output_tokens": 20,
    "total_thought_tokens": 30,
}


def build_chat_completion(**message):
    message = {"role": "assistant"} | (
        message or {"content": ANSWER, "reasoning_content": REASONING}
    )
    choices = [{"index": 0, "finish_reason": "stop", "message": message}]
    envelope = {"id": "c1", "object": "chat.completion", "created": 1, "model": OPENAI_MODEL}
    return envelope | {"choices": choices, "usage": CHAT_USAGE}


def build_chat_chunks(*deltas, model=OPENAI_MODEL, response_id="c1"):
    deltas = deltas or ({"reasoning_content": REASONING}, *({"content": text} for text in PIECES))
    envelope = {"id": response_id, "object": "chat.completion.chunk", "created": 1, "model": model}
    return [
        envelope | {"choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}]},
        *(envelope | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas),
        envelope | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        envelope | {"choices": [], "usage": CHAT_USAGE},
    ]


def build_message_item(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    item = {"type": "message", "id": "m1", "role": "assistant", "status": "completed"}
    return item | {"content": content} | fields


def build_openai_response(*items):
    summary = [{"type": "summary_text", "text": REASONING}]
    default = [{"type": "reasoning", "id": "r1", "summary": summary}, build_message_item(ANSWER)]
    usage = {
        "input_tokens": 1000,
        "output_tokens": 50,
        "input_tokens_details": {"cached_tokens": 800},
    }
    envelope = {"id": "resp1", "object": "response", "created_at": 1, "model": OPENAI_MODEL}
    return envelope | {"output": list(items or default), "usage": usage, "tools": []}


def build_openai_events():
    response = build_openai_response()
    reasoning, message = response["output"]
    text_position = {"item_id": "m1", "output_index": 1, "content_index": 0, "logprobs": []}
    events = [
        {"type": "response.created", "response": response | {"output": [], "usage": None}},
        {
            "type": "response.output_item.added",
            "output_index": 0,
            "item": reasoning | {"summary": []},
        },
        {"type": "response.reasoning_summary_text.delta", "output_index": 0, "delta": REASONING},
        {
            "type": "response.output_item.added",
            "output_index": 1,
            "item": message | {"content": []},
        },
        {"type": "response.content_part.added", "part": build_message_item("")["content"][0]}
        | text_position,
        *({"type": "response.output_text.delta", "delta": text} | text_position for text in PIECES),
        {"type": "response.completed", "response": response},
    ]
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def build_anthropic_message(*blocks):
    thinking = {"type": "thinking", "thinking": REASONING, "signature": "c2ln"}
    content = list(blocks or [thinking, {"type": "text", "text": ANSWER}])
    envelope = {"id": "m1", "type": "message", "role": "assistant", "model": ANTHROPIC_MODEL}
    return envelope | {"content": content, "stop_reason": "end_turn", "usage": ANTHROPIC_USAGE}


def build_anthropic_events(final_usage=ANTHROPIC_USAGE):
    def build_block(index, start, deltas):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}

    usage = ANTHROPIC_USAGE | {"output_tokens": 1}
    thinking = {"type": "thinking", "thinking": "", "signature": ""}
    text_deltas = [{"type": "text_delta", "text": text} for text in PIECES]
    return [
        {
            "type": "message_start",
            "message": build_anthropic_message() | {"content": [], "usage": usage},
        },
        *build_block(0, thinking, [{"type": "thinking_delta", "thinking": REASONING}]),
        *build_block(1, {"type": "text", "text": ""}, text_deltas),
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": final_usage,
        },
        {"type": "message_stop"},
    ]


def build_gemini_response(*parts, usage=GEMINI_USAGE, **candidate):
    parts = list(parts or [{"text": REASONING, "thought": True}, {"text": ANSWER}])
    candidates = [{"content": {"role": "model", "parts": parts}} | candidate]
    envelope = {"responseId": "g1", "modelVersion": GEMINI_MODEL}
    return envelope | {"candidates": candidates, "usageMetadata": usage}


def build_gemini_chunks():
    first_parts = {"text": REASONING, "thought": True}, {"text": PIECES[0]}
    return [
        build_gemini_response(*first_parts, usage={"promptTokenCount": 1000}),
        build_gemini_response({"text": PIECES[1]}, finishReason="STOP"),
    ]


def build_interaction():
    steps = [
        {"type": "thought", "summary": [{"type": "text", "text": REASONING}]},
        {"type": "model_output", "content": [{"type": "text", "text": ANSWER}]},
    ]
    envelope = {"id": "i1", "status": "completed", "model": GEMINI_MODEL}
    return envelope | {"steps": steps, "usage": INTERACTION_USAGE}


def build_interaction_events():
    thought = {"type": "thought_summary", "content": {"type": "text", "text": REASONING}}
    deltas = [thought, *({"type": "text", "text": text} for text in PIECES)]
    interaction = {key: value for key, value in build_interaction().items() if key != "steps"}
    return [
        *({"event_type": "step.delta", "index": 0, "delta": delta} for delta in deltas),
        {"event_type": "interaction.completed", "interaction": interaction},
    ]


def build_bedrock_response(*blocks):
    reasoning = {"reasoningContent": {"reasoningText": {"text": REASONING}}}
    message = {"role": "assistant", "content": list(blocks or [reasoning, {"text": ANSWER}])}
    return {"output": {"message": message}, "stopReason": "end_turn", "usage": BEDROCK_USAGE}


def build_bedrock_events():
    deltas = [{"reasoningContent": {"text": REASONING}}, *({"text": text} for text in PIECES)]
    return [
        {"messageStart": {"role": "assistant"}},
        *({"contentBlockDelta": {"contentBlockIndex": 0, "delta": delta}} for delta in deltas),
        {"messageStop": {"stopReason": "end_turn"}},
        {"metadata": {"usage": BEDROCK_USAGE}},
    ]


RESPONSES = {
    "openai chat": (build_chat_completion(), OPENAI_MODEL),
    "openai responses": (build_openai_response(), OPENAI_MODEL),
    "anthropic": (build_anthropic_message(), ANTHROPIC_MODEL),
    "gemini": (build_gemini_response(), GEMINI_MODEL),
    "gemini interaction": (build_interaction(), GEMINI_MODEL),
    "bedrock": (build_bedrock_response(), None),
}
STREAMS = {
    "openai chat": (build_chat_chunks(), OPENAI_MODEL),
    "openai responses": (build_openai_events(), OPENAI_MODEL),
    "anthropic": (build_anthropic_events(), ANTHROPIC_MODEL),
    "gemini": (build_gemini_chunks(), GEMINI_MODEL),
    "gemini interaction": (build_interaction_events(), GEMINI_MODEL),
    "bedrock": (build_bedrock_events(), None),
}
