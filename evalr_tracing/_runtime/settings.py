"""Settings, in order of precedence from code, `EVALR_*` variables and `evalr.toml`."""

import os
import tomllib
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from opentelemetry.trace import TracerProvider
from pydantic import BeforeValidator, ByteSize, Field, InstanceOf, TypeAdapter, ValidationError
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from evalr_tracing._cost.limits import BudgetLimits
from evalr_tracing._logging import log_once
from evalr_tracing._model.errors import ConfigError, suggest_name
from evalr_tracing._model.sampling import DEFAULT_SALT
from evalr_tracing._privacy.labels import normalize_label
from evalr_tracing._privacy.masking import mask_text
from evalr_tracing._runtime import config_file
from evalr_tracing._runtime.durations import parse_duration, parse_period
from evalr_tracing._store.location import DEFAULT_STORE, Location
from evalr_tracing.metrics.collection import MetricCollection

FILE = "evalr.toml"
_PREFIX = "EVALR_"
_CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_TABLE_VARIABLES = ("budget__max_cost", "budget__max_evaluations", "budget__period", "budget__pace")
_OTHER_VARIABLES = ("dashboard_token",)
# These still apply when another setting is invalid: they say where and how much to record.
_FALLBACK_SETTING_NAMES = (
    *("enabled", "sample_rate", "salt", "export_content", "record_only", "exit_timeout"),
    *("store", "store_traces", "max_store_size", "environment", "release"),
)


def _is_content_capture_enabled() -> bool:
    return os.environ.get(_CAPTURE_VARIABLE, "").lower() in ("true", "span_only", "span_and_event")


def _parse_seconds(given: object) -> object:
    return parse_duration(given).total_seconds() if isinstance(given, str | timedelta) else given


def _strip_text(given: object) -> object:
    return given.strip() if isinstance(given, str) else given


Seconds = Annotated[float, BeforeValidator(_parse_seconds), Field(ge=0, allow_inf_nan=False)]
Period = Annotated[Seconds, Field(gt=0), BeforeValidator(parse_period)]
Flag = Annotated[bool, BeforeValidator(_strip_text)]
Label = Annotated[str | None, BeforeValidator(lambda given: normalize_label(given))]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=_PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
        validate_default=False,
    )

    collections: Annotated[
        list[InstanceOf[MetricCollection]], BeforeValidator(config_file.parse_collections)
    ] = []
    judge: Any = "rules"
    sample_rate: Annotated[float, Field(ge=0, le=1)] = 1.0
    salt: str = DEFAULT_SALT
    budget: Annotated[
        InstanceOf[BudgetLimits] | None, BeforeValidator(config_file.parse_budget)
    ] = None
    sinks: Annotated[list[Any], NoDecode, BeforeValidator(config_file.parse_sinks)] = []
    alerts: Annotated[list[Any], BeforeValidator(config_file.parse_alerts)] = []
    store: str | Path = DEFAULT_STORE
    store_traces: Flag = True
    mask: Callable[[str], str] | None = None
    export_content: Flag = Field(default_factory=_is_content_capture_enabled)
    tracer_provider: InstanceOf[TracerProvider] | None = None
    max_concurrency: Annotated[int, Field(ge=1, le=1024)] = 8
    timeout: Annotated[Seconds, Field(gt=0)] = 60.0
    exit_timeout: Seconds = 10.0
    environment: Label = None
    release: Label = None
    enabled: Flag = True
    record_only: Flag = False
    broker: str | None = None
    retention: Period | None = None
    max_store_size: ByteSize = ByteSize(5 * 10**9)

    @property
    def location(self) -> Location:
        return Location.parse(self.store)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings, InitSettingsSource(settings_cls, _read_file())


def load_settings(**code: Any) -> Settings:
    """None in `code` means unset. Its collections are merged with those of the other sources."""
    given = {name: value for name, value in code.items() if value is not None}
    _check_variables()
    try:
        settings = Settings(**given)
        if "collections" in given:
            del given["collections"]
            names = {collection.name for collection in settings.collections}
            settings.collections += [
                c for c in Settings(**given).collections if c.name not in names
            ]
    except ValidationError as error:
        raise ConfigError(mask_text(_describe_validation_error(error, given))) from None
    except SettingsError as error:
        name = next(name for name in Settings.model_fields if f'"{name}"' in str(error))
        raise ConfigError(
            f"{_PREFIX}{name.upper()} must be JSON, with double quotes. {error.__cause__}."
        ) from None
    return settings


def _read_variables() -> dict[str, str]:
    """The `EVALR_*` variables that are set, by the name of their setting."""
    return {
        name[len(_PREFIX) :].lower(): value
        for name, value in os.environ.items()
        if value and name.upper().startswith(_PREFIX)
    }


def _check_variables() -> None:
    """A typo would disable a limit. Other names may belong to a service named evalr."""
    known = (*Settings.model_fields, *_TABLE_VARIABLES, *_OTHER_VARIABLES)
    for name in _read_variables():
        if name in known or name.startswith(("budget__", "collections__")):
            continue
        unknown = f"{_PREFIX}{name.upper()} is not a setting"
        matches = get_close_matches(name, known, n=1, cutoff=0.8)
        if matches := matches or [
            inner for inner in _TABLE_VARIABLES if inner.endswith(f"__{name}")
        ]:
            raise ConfigError(f"{unknown}. Did you mean {_PREFIX}{matches[0].upper()}?")
        log_once(f"{unknown}, so it is ignored. {suggest_name(name, Settings.model_fields)}")


def _read_file() -> dict[str, Any]:
    try:
        text = Path(FILE).read_text(encoding="utf-8-sig")
        return config_file.normalize_keys(tomllib.loads(text))
    except FileNotFoundError:
        return {}
    except UnicodeDecodeError:
        raise ConfigError(f"{FILE} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"{FILE} cannot be read: {error}") from None
    except tomllib.TOMLDecodeError as error:
        line = text.split("\n")[error.lineno - 1] or text.rstrip().split("\n")[-1]
        # `!a` escapes a curly quote or a no-break space, which makes it visible.
        raise ConfigError(f"{FILE} cannot be read: {error}: {mask_text(line)!a}") from None


def _describe_validation_error(error: ValidationError, code: dict[str, Any]) -> str:
    first = error.errors()[0]
    name = str(first["loc"][0])
    is_variable = any(key.partition("__")[0] == name for key in _read_variables())
    origin = "" if name in code else f" (from {_PREFIX + name.upper() if is_variable else FILE})"
    if first["type"] == "extra_forbidden":
        return f"Unknown setting {name!r}{origin}. {suggest_name(name, Settings.model_fields)}"
    if first["type"] == "value_error":
        cause = first["ctx"]["error"]
        is_misplaced = (
            isinstance(cause, config_file.UnknownOptionError)
            and cause.option in Settings.model_fields
        )
        if is_misplaced and FILE in origin:
            return f"{cause.option}{origin} is inside [{name}]. Move it above the first [table]."
        return f"{name}{origin}: {cause}"
    if name == "max_store_size":
        return f"{name}{origin}: {first['input']!r} is not a size. Write it like 500MB or 5GB."
    if name == "sample_rate":
        return f"{name}{origin} must be from 0 to 1, such as 0.1 for 10%, not {first['input']!r}."
    return f"{name}{origin}: {first['msg']}, not {first['input']!r}."


def load_fallback_settings() -> Settings:
    """The defaults, plus the valid settings among `_FALLBACK_SETTING_NAMES`.

    An unreadable file may say `enabled = false`, so it disables recording.
    """
    try:
        given = _read_file() | _read_variables()
    except ConfigError:
        given = _read_variables() | {"enabled": False}
    if given.get("broker"):  # the queued work is for workers that have valid settings
        given["record_only"] = True
    valid: dict[str, Any] = {}
    for name in given.keys() & _FALLBACK_SETTING_NAMES:
        with suppress(ValueError):
            if name == "store":
                Location.parse(str(given[name]))
            adapter = TypeAdapter(Settings.model_fields[name].rebuild_annotation())
            valid[name] = adapter.validate_python(given[name])
    return Settings.model_construct(**valid)
