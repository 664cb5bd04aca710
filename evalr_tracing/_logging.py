"""The `evalr_tracing` logger, which logs each cause once."""

import logging
import traceback
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

logger = logging.getLogger("evalr_tracing")

INTERNAL_ERROR_REASON = "An internal error was logged."
_MAX_CAUSES = 1000
_logged_causes: set[Hashable] = set()


def log_once(message: str, *, cause: Hashable = None, level: int = logging.WARNING) -> None:
    """Log the first `message` of each `cause`, which is the message itself by default."""
    cause = cause or message
    if cause not in _logged_causes and len(_logged_causes) < _MAX_CAUSES:
        _logged_causes.add(cause)
        logger.log(level, "%s", message)


def log_internal_error(activity: str, error: BaseException) -> None:
    """Log a bug of this package, without the exception's message, which may hold user content."""
    error_type = type(error).__name__
    frames = "".join(traceback.format_tb(error.__traceback__))
    message = f"Unexpected {error_type} while {activity}. The application is not affected."
    log_once(f"{message}\n{frames}", cause=(activity, error_type), level=logging.ERROR)


@contextmanager
def capture_internal_errors(activity: str) -> Iterator[None]:
    """Log and suppress any exception. Hot paths use `try`, which costs nothing."""
    try:
        yield
    except Exception as error:
        log_internal_error(activity, error)


def reset_logged_causes() -> None:
    _logged_causes.clear()
