"""`InputFormatter`: shortens an evaluator's input to a token budget."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import ceil

from pydantic import BaseModel

from evalr_tracing._evaluators.input_text import format_headings
from evalr_tracing._model.errors import ConfigError
from evalr_tracing._privacy.masking import mask_value
from evalr_tracing.judges.remote.escaping import dump_escaped_json

_TEXT_MARKER = " [shortened] "

type _Lines = dict[str, list[str]]


def estimate_token_count(text: str) -> int:
    """One token for every three bytes of UTF-8, which overestimates English prose."""
    return ceil(len(text.encode(errors="replace")) / 3)


@dataclass(frozen=True)
class InputFormatter:
    """Renders a pydantic model in at most `max_tokens`. Pass it to an evaluator as `formatter=`.

    Only the longest fields are shortened. A list loses its oldest items after the first, and then
    a text loses its middle. Secrets are masked first, so that shortening cannot split one.
    """

    max_tokens: int = 30_000
    count_tokens: Callable[[str], int] = estimate_token_count

    def __post_init__(self) -> None:
        if type(self.max_tokens) is not int or self.max_tokens <= 0:
            raise ConfigError(f"max_tokens must be a positive integer, not {self.max_tokens!r}.")

    def __call__(self, input: BaseModel, /) -> str:
        """One text, with a heading for each field."""
        headings = format_headings(type(input))

        def join_sections(texts: dict[str, str]) -> str:
            # A line of the input must not be read as a heading.
            escaped = {
                name: f"\n{text}".replace("\n## ", "\n\\## ") for name, text in texts.items()
            }
            return "\n\n".join(headings.get(name, f"## {name}") + escaped[name] for name in texts)

        texts = self._fit_fields(input, lambda texts: self.count_tokens(join_sections(texts)))
        return self._shorten_text(join_sections(texts), self.max_tokens)

    def fields(self, input: BaseModel) -> dict[str, str]:
        """The text of each field, together within the budget."""
        return self._fit_fields(input, lambda texts: sum(map(self.count_tokens, texts.values())))

    def _fit_fields(
        self, input: BaseModel, count_total: Callable[[dict[str, str]], int]
    ) -> dict[str, str]:
        values = mask_value(input.model_dump(mode="json", by_alias=False, fallback=str))
        lines = {
            name: [*map(_format_line, value if isinstance(value, list) else [value])]
            for name, value in values.items()
        }
        texts = {name: "\n".join(items) for name, items in lines.items()}
        if count_total(texts) <= self.max_tokens:
            return texts
        limit_fields = partial(self._limit_fields, lines)
        limit = _find_largest(
            self.max_tokens, lambda n: count_total(limit_fields(n)) <= self.max_tokens
        )
        return limit_fields(limit)

    def _limit_fields(self, lines: _Lines, max_tokens: int) -> dict[str, str]:
        return {name: self._shorten_list(items, max_tokens) for name, items in lines.items()}

    def _shorten_list(self, items: list[str], max_tokens: int) -> str:
        def keep_last(count: int) -> str:
            omitted_count = len(items) - 1 - count
            marker = [f"[{omitted_count} items omitted]"] if omitted_count else []
            return "\n".join([items[0], *marker, *items[len(items) - count :]])

        if len(items) <= 2:
            return self._shorten_text("\n".join(items), max_tokens)
        count = _find_largest(
            len(items) - 1, lambda n: self.count_tokens(keep_last(n)) <= max_tokens
        )
        return self._shorten_text(keep_last(max(count, 1)), max_tokens)

    def _shorten_text(self, text: str, max_tokens: int) -> str:
        def keep_ends(length: int) -> str:
            return text[:length] + _TEXT_MARKER + text[-length:] if length else ""

        if self.count_tokens(text) <= max_tokens:
            return text
        return keep_ends(
            _find_largest(len(text) // 2, lambda n: self.count_tokens(keep_ends(n)) <= max_tokens)
        )


def _format_line(value: object) -> str:
    return value if isinstance(value, str) else dump_escaped_json(value)


def _find_largest(maximum: int, fits: Callable[[int], bool]) -> int:
    """The largest number up to `maximum` that `fits`, or 0."""
    if fits(maximum):
        return maximum
    return bisect_left(range(1, maximum), True, key=lambda number: not fits(number))
