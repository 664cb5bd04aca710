"""Open the store for a command, and explain an empty result."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime

from evalr_tracing._model.errors import ConfigError
from evalr_tracing.cli.output import escape_text, print_text
from evalr_tracing.queries import Filter, History
from evalr_tracing.queries.formatting import format_timestamp

_GETTING_STARTED = """\
To get the first one, decorate a function that answers, and call it:

    from evalr_tracing import LLMTestCase, observe, update_current_span

    @observe(metric_collection="safety")
    def answer(question):
        reply = "Refunds take five working days."
        update_current_span(test_case=LLMTestCase(input=question, actual_output=reply))
        return reply

    answer("How long do refunds take?")

If you expected scores, run `evalr-tracing doctor`, or name another store with --store."""


@contextmanager
def open_history(
    store: str | None, score_filter: Filter | None = None, *, must_exist: bool = False
) -> Iterator[History]:
    with History(store) as history:
        if must_exist and not history.exists():
            raise ConfigError(f"There is no store at {history.location}. Name one with --store.")
        if score_filter and history.exists():
            history.check(score_filter)
        yield history


def describe_empty_result(noun: str, score_filter: Filter) -> str:
    """Echo the filter as it was parsed, so that a misread value is visible."""
    fields = {name: value for name, value in asdict(score_filter).items() if value is not None}
    options = "".join(
        f" --{name} {format_timestamp(value) if isinstance(value, datetime) else value!r}"
        for name, value in fields.items()
    )
    return f"No {noun} matches{options}."


def print_empty_result(
    history: History, score_filter: Filter, noun: str, *, stderr: bool = False
) -> None:
    if history.extent():
        print_text(describe_empty_result(noun, score_filter), stderr=stderr)
    else:
        prefix = "There is no score yet in" if history.exists() else "There is no store yet at"
        print_text(
            f"{prefix} {escape_text(str(history.location))}.", _GETTING_STARTED, stderr=stderr
        )
