"""Capture the settings that an application passes to `configure`, without starting its worker."""

import sys
from contextlib import redirect_stdout, suppress
from importlib import import_module
from inspect import isfunction
from pathlib import Path
from unittest.mock import patch

from evalr_tracing import _api
from evalr_tracing._model.errors import ConfigError, describe_error
from evalr_tracing._runtime import state
from evalr_tracing._runtime.runtime import Runtime, build_runtime
from evalr_tracing._runtime.settings import Settings, load_settings


class _StopImport(BaseException):
    """A `BaseException`, so that the application's `except Exception` does not catch it."""


def load_application_settings(module: str | None) -> Settings:
    """Return the settings that `module` passes to `configure`, or else the default sources'."""
    if module:
        return capture_settings(module) or load_settings()
    return state.runtime.settings if state.runtime else load_settings()


def capture_settings(module: str, *, stop_at_configure: bool = False) -> Settings | None:
    """Import `app.main` or `app/main.py`, and call the function of `app.main:create_app`.

    The library is disabled meanwhile, because a worker would run the backlog and incur costs.
    `stop_at_configure` skips the code after the `configure` call, which custom metrics may need.
    """
    captured: list[Settings] = []

    def record_settings(settings: Settings) -> Runtime:
        captured.append(settings)
        if stop_at_configure:
            raise _StopImport
        return build_runtime(settings.model_copy(update={"enabled": False}))

    name, _, function = module.partition(":")
    sys.path.insert(0, str(Path.cwd()))
    state.install_runtime(build_runtime(Settings.model_construct(enabled=False)))
    try:
        with (
            patch.object(_api, "build_runtime", record_settings),
            redirect_stdout(sys.stderr),
            suppress(_StopImport),
        ):
            imported = import_module(name.removesuffix(".py").replace("/", ".").lstrip("."))
            if function and isfunction(factory := getattr(imported, function)):
                factory()
    except ConfigError:
        raise
    except (Exception, SystemExit) as error:
        raise ConfigError(f"{module} cannot be imported. {describe_error(error)}") from None
    finally:
        state.install_runtime(None)
    return captured[-1] if captured else None
