"""The runtime in use. The decorator imports this module, so everything heavy is lazy."""

import logging
import os
import threading
from contextlib import suppress
from importlib import import_module
from typing import Any
lazy from multiprocessing.process import current_process

from evalr_tracing._logging import log_once, reset_logged_causes
from evalr_tracing._model.errors import ConfigError
lazy from evalr_tracing._evaluation.spending import (
    describe_unlimited_spending,
    find_unlimited_collections,
)
lazy from evalr_tracing._runtime import child_settings
lazy from evalr_tracing._runtime.runtime import Runtime, build_runtime
lazy from evalr_tracing._runtime.settings import load_fallback_settings, load_settings
lazy from evalr_tracing._runtime.termination import install_sigterm_handler
lazy from evalr_tracing._store.batch import FailureKey

_FIRST_USE_MODULES = (
    "_privacy.pii.validators",
    "_runtime.runtime",
    "judges.rules",
    "tracing.dispatch",
    "tracing.processor",
)

runtime: Runtime | None = None
_lock = threading.RLock()
_is_configured = False
_parent_settings: dict[str, Any] | None = None
_settings_directory: str | None = None  # the working directory when the settings were read


def get_runtime() -> Runtime:
    return runtime or _load_runtime()


def preload_modules() -> None:
    """Import what first use needs while the application starts, so that no request waits."""
    if runtime is None or runtime.enabled:
        install_sigterm_handler()
        for module in _FIRST_USE_MODULES:
            import_module(f"evalr_tracing.{module}")


def install_runtime(new_runtime: Runtime | None) -> None:
    """Replace the runtime. The old one finishes its submitted work, then stops."""
    global runtime, _is_configured
    with _lock:
        old_runtime, runtime, _is_configured = runtime, new_runtime, new_runtime is not None
    _register_settings_carrier()
    reset_logged_causes()
    if old_runtime:
        old_runtime.worker.stop_when_idle()


def warn_of_unlimited_spending(runtime: Runtime) -> None:
    if unlimited := find_unlimited_collections(runtime.config.collections.values()):
        log_once(describe_unlimited_spending(unlimited))


def _load_runtime() -> Runtime:
    """Build it from the file and the environment. This is live traffic, which must not fail."""
    global runtime, _settings_directory
    with _lock:
        if runtime is None:
            _settings_directory = _get_working_directory()
            _register_settings_carrier()
            try:
                dumped = _parent_settings
                settings = child_settings.load_settings(dumped) if dumped else load_settings()
                runtime = build_runtime(settings)
                warn_of_unlimited_spending(runtime)
            except ConfigError as error:
                runtime = build_runtime(load_fallback_settings())
                if runtime.enabled:
                    reason = f"The settings are invalid, so the defaults apply. {error}"
                    log_once(reason)
                    runtime.worker.count_failure(FailureKey("", "error", reason), 1)
                else:
                    reason = f"The settings are invalid, and nothing is recorded. {error}"
                    log_once(reason, level=logging.ERROR)
        return runtime


def _get_working_directory() -> str | None:
    with suppress(OSError):
        return os.getcwd()
    return None


def _register_settings_carrier() -> None:
    # Each child process gets a pickled copy of this dictionary.
    current_process()._config[__name__] = _SettingsCarrier()  # type: ignore[attr-defined]


class _SettingsCarrier:
    """Pickles the settings in use whenever multiprocessing spawns a child."""

    def __reduce__(self) -> tuple[object, ...]:
        is_reproducible = not _is_configured and _settings_directory == _get_working_directory()
        if not runtime or is_reproducible:
            return _receive_settings, (_parent_settings,)
        if runtime.enabled and not runtime.config.record_only:
            runtime.worker.start()  # to evaluate what the child stores
        return _receive_settings, (child_settings.dump_settings(runtime),)


def _receive_settings(dumped: dict[str, Any] | None) -> _SettingsCarrier:
    """A `configure` call that ran while the child imported the main module takes precedence,
    unless the parent has since replaced its store or mask.
    """
    global _parent_settings
    is_current = dumped and runtime and child_settings.has_same_store_and_mask(runtime, dumped)
    if dumped and not (_is_configured and is_current):
        _parent_settings = dumped
        install_runtime(None)
    return _SettingsCarrier()


def _reset_after_fork() -> None:
    global runtime, _lock
    _lock = threading.RLock()
    if runtime:
        runtime.is_inherited = True
        runtime = Runtime(runtime.settings, runtime.config)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
