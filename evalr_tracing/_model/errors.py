"""Errors. At set-up they are raised, and on live traffic they are recorded."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import ClassVar, Literal
lazy from difflib import get_close_matches

RECOMMENDED_JUDGE = "openai/gpt-6-luna"  # the `judge=` that error messages and help suggest

type FailureStatus = Literal["unsampled", "skipped", "error", "dropped"]

_MAX_LISTED_NAMES = 40  # enough for every built-in metric


class ConfigError(ValueError):
    """A setting is invalid. The message names the setting and the fix."""


class EvaluationError(Exception):
    """Why there is no score. A judge raises it, or returns it in place of one answer."""

    status: ClassVar[FailureStatus] = "error"


class InvalidTestCaseError(EvaluationError):
    """The application's input cannot be evaluated, so no judge is at fault."""


class SanitizedError(InvalidTestCaseError):
    """An error whose message contains no user content, and so is stored without masking."""


class EmptyThreadError(SanitizedError):
    """The thread has no stored turns."""


class IncompleteSpanError(SanitizedError):
    """The span ended before it had a complete test case."""

    status = "skipped"


class HandedOffError(SanitizedError):
    """An online evaluator raised `HandOff`, which is a valid reply."""

    status = "skipped"


class QueueFullError(SanitizedError):
    status = "dropped"


class HandOff(EvaluationError):
    """A judge or an evaluator declines, so that `Fallback` asks the next one."""


class BudgetExceededError(EvaluationError):
    """A budget rejected this work. `exhausted` is its name, or None if it is only being paced."""

    status = "skipped"

    def __init__(self, cause: str, exhausted: str | None = None) -> None:
        super().__init__(cause)
        self.exhausted = exhausted


class JudgeUnavailableError(EvaluationError):
    """The judge may answer after `retry_after` seconds, so the evaluation is retried.

    Only a failure with `attempted` counts towards the case's retry limit. It is false if the
    circuit breaker was open, or if the request only probed an outage.
    """

    def __init__(self, cause: str, *, retry_after: float, attempted: bool = True) -> None:
        super().__init__(cause)
        self.retry_after = retry_after
        self.attempted = attempted


class SinkRefused(Exception):
    """A sink rejects these scores permanently. After any other exception, delivery is retried."""


def describe_error(error: BaseException) -> str:
    """The message of `error`, with its type unless it is one of this package's."""
    try:
        message = str(error)
    except Exception:
        message = "<unprintable>"
    if message and isinstance(error, EvaluationError | ConfigError | SinkRefused):
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def to_evaluation_error(error: BaseException) -> EvaluationError:
    return error if isinstance(error, EvaluationError) else EvaluationError(describe_error(error))


def suggest_name(name: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown name": the closest of `known`, or else all of them."""
    by_folded = {candidate.casefold(): candidate for candidate in sorted(known)}
    folded = name.casefold()
    matches = get_close_matches(folded, by_folded, n=1, cutoff=0.75)
    if not matches and len(folded) >= 3:  # an abbreviation, as "prod" is of "production"
        matches = [candidate for candidate in by_folded if candidate.startswith(folded)]
    if len(matches) == 1:
        return f"Did you mean {by_folded[matches[0]]!r}?"
    if not (names := [repr(by_folded[candidate]) for candidate in matches or by_folded]):
        return "None is defined."
    omitted_count = len(names) - _MAX_LISTED_NAMES
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return f"Choose from {', '.join(names[:_MAX_LISTED_NAMES])}{suffix}."


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency, so that a missing one names `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"This needs the {extra!r} extra ({error.name} is not installed). "
            f"In your clone of evalr-tracing, run: pip install '.[{extra}]'"
        ) from error
