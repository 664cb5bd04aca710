"""Serializes judged text as JSON that a server cannot mistake for prompt structure."""

import json
import re

# JSON does not escape the control tokens of chat templates (<|im_end|>, </s>, <start_of_turn>,
# [INST]) or Unicode line separators. Lone surrogates are included because UTF-8 rejects them.
_CONTROL_CHARACTERS = re.compile(
    r"<(?=[|｜]|/?(?:s|bos|eos|think|SYS|[a-z]+_[a-z_]+)>|[a-z_]+\|>)"
    r"|\[(?=/?(?:INST|SYSTEM_PROMPT|TOOL_[A-Z]+|AVAILABLE_TOOLS)\])"
    r"|[\x85\u2028\u2029\ud800-\udfff]"
)


def dump_escaped_json(value: object) -> str:
    json_text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return escape_characters(json_text, _CONTROL_CHARACTERS)


def escape_characters(json_text: str, pattern: re.Pattern[str]) -> str:
    """Replace each character that `pattern` matches with its JSON escape sequence."""
    return pattern.sub(lambda match: f"\\u{ord(match[0]):04x}", json_text)
