"""Split long text into chunks that fit a model's input, without truncation."""

import re

from evalr_tracing._model.sentences import find_sentence_spans


def split_pieces(text: str, max_length: int) -> list[str]:
    """Runs of whole words, of about equal length and at most `max_length` characters."""
    text = " ".join(text.split())
    if len(text) <= max_length:
        return [text]
    target_length = min(max_length, len(text) // (len(text) // max_length + 1) + 20)
    return re.findall(rf"\S.{{0,{target_length - 1}}}(?= |$)|\S{{{target_length}}}", text)


def split_windows(text: str, max_length: int) -> list[str]:
    """Runs of whole sentences. Consecutive windows overlap by one sentence."""
    if len(text) <= max_length:
        return [text]
    windows: list[list[str]] = [[]]
    for start, end in find_sentence_spans(text):
        for piece in split_pieces(text[start:end], max_length // 3):
            if sum(map(len, windows[-1])) + len(windows[-1]) + len(piece) > max_length:
                windows.append(windows[-1][-1:])
            windows[-1].append(piece)
    return [" ".join(window) for window in windows]


def split_halves(text: str) -> tuple[str, str]:
    """Two halves that overlap, so that a phrase in the middle is whole in one of them."""
    half_length = len(text) * 11 // 20
    return text[:half_length], text[-half_length:]
