"""Separates the reasoning that a model writes in think tags from its answer."""

import re

_TAG_NAME = r"(?:think|thinking|thought|reasoning|seed:think)"
_OPENING_TAG = re.compile(rf"\s*(?:<(?P<name>{_TAG_NAME})>|\[THINK\])", re.IGNORECASE)
_PROSE_CONTINUATION = re.compile(r" [a-z]|[,.;:)]")
_QUOTATION = (
    r"""(?m:^) *```.*?```|`[^`\n]*`|(?<![\w\\])"(?:[^"\\\n]|\\.)*+"|'<[^'\s]*>'|“[^“”\n]*”"""
)
_UNQUOTED_THINK_TAG = re.compile(rf"{_QUOTATION}|(?P<tag></?think(?:ing)?>)", re.DOTALL)


def split_reasoning(text: str) -> tuple[str, str]:
    """Return `(reasoning, answer)`. Text without a reasoning block gives `("", text)`.

    A reasoning block starts the text. Its opening tag is missing when the chat template put
    `<think>` in the prompt, and its closing tag is missing when the output was truncated.
    Later blocks in such a text, as from an agent's further model calls, are reasoning too.
    Tags in code, in quotation marks or in the middle of a sentence are part of the answer.
    """
    if opening := _OPENING_TAG.match(text):
        reasoning, answer = _split_after_opening_tag(text, opening)
    elif "</think" in text:
        reasoning, answer = _split_at_lone_closing_tag(text)
    else:
        return "", text
    if answer == text:
        return "", text
    blocks, pieces = _split_later_blocks(answer)
    return "\n".join(filter(None, (reasoning, *blocks))), "\n".join(filter(None, pieces))


def _split_later_blocks(text: str) -> tuple[list[str], list[str]]:
    """Return the content of each complete block, and the pieces of text around the blocks."""
    blocks, pieces, position, opening = [], [], 0, None
    for tag in (match for match in _UNQUOTED_THINK_TAG.finditer(text) if match["tag"]):
        if not tag[0].startswith("</"):
            opening = None if _PROSE_CONTINUATION.match(text, tag.end()) else tag
        elif opening:
            pieces.append(text[position : opening.start()].strip())
            blocks.append(text[opening.end() : tag.start()].strip())
            position, opening = tag.end(), None
    return blocks, [*pieces, text[position:].lstrip()]


def _split_after_opening_tag(text: str, opening: re.Match[str]) -> tuple[str, str]:
    closing_tag = re.escape(f"</{opening['name']}>" if opening["name"] else "[/THINK]")
    closing = re.search(rf"""(?i)(?<![`"']){closing_tag}|{closing_tag}(?![`"'])""", text)
    # "<think> and </think> are tags" is a sentence about the tags.
    if _PROSE_CONTINUATION.match(text, opening.end()) and (
        closing is None or _PROSE_CONTINUATION.match(text, closing.end())
    ):
        return "", text
    if closing is None:
        return text[opening.end() :].strip(), ""
    return text[opening.end() : closing.start()].strip(), text[closing.end() :].lstrip()


def _split_at_lone_closing_tag(text: str) -> tuple[str, str]:
    first_tag = next((match for match in _UNQUOTED_THINK_TAG.finditer(text) if match["tag"]), None)
    if first_tag is None or not first_tag[0].startswith("</"):
        return "", text
    before, after = text[: first_tag.start()], text[first_tag.end() :]
    is_mid_sentence = not before.endswith("\n") and (
        re.search(r"[\w,:] \Z|\(\Z", before[-2:]) or _PROSE_CONTINUATION.match(after)
    )
    if not after.strip() or (is_mid_sentence and not after.lstrip().startswith("{")):
        return "", text
    return before.strip(), after.lstrip()
