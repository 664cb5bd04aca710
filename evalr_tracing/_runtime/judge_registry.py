"""Builds the judge that the `judge` setting names."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

from evalr_tracing import judges
from evalr_tracing._evaluators.fallback import Fallback
from evalr_tracing._model.errors import RECOMMENDED_JUDGE, ConfigError, suggest_name
from evalr_tracing._model.questions import Judge

_DECISION_MODEL = re.compile(r"\s*(typesafe|openai-decisions)\s*[/:]", re.IGNORECASE)


def resolve_judge(setting: Judge | str | Mapping[str, Any]) -> Judge:
    """Accept a judge, its arguments, its name, or names joined by `+` into a `Fallback` chain."""
    if isinstance(setting, Mapping):
        return _build_from_arguments(setting)
    if isinstance(setting, str):
        return reduce(Fallback, (_build_from_name(name.strip()) for name in setting.split("+")))
    if isinstance(setting, type) or not isinstance(setting, Judge):
        raise ConfigError(f"judge must be a name or a judge such as RuleJudge(), not {setting!r}.")
    return setting


def _build_from_arguments(arguments: Mapping[str, Any]) -> Judge:
    judge_class = _get_remote_judge_class(str(arguments.get("model")))
    parameters = inspect.signature(judge_class).parameters
    for name in arguments:
        if name not in parameters:
            raise ConfigError(f"judge has no option {name!r}. {suggest_name(name, parameters)}")
    if "model" not in arguments:
        raise ConfigError(f'judge needs a model, as in model = "{RECOMMENDED_JUDGE}".')
    return judge_class(**arguments)


def _build_from_name(name: str) -> Judge:
    if "/" in name or ":" in name:
        return _get_remote_judge_class(name)(name)
    if name.casefold() == "rules":
        return judges.RuleJudge()
    if name.casefold() == "local":
        return judges.LocalJudge()
    raise ConfigError(
        f'Unknown judge {name!r}. Use "rules", "local" or "provider/model", '
        f'such as "{RECOMMENDED_JUDGE}".'
    )


def _get_remote_judge_class(model: str) -> Callable[..., Judge]:
    return judges.DecisionJudge if _DECISION_MODEL.match(model) else judges.ChatJudge
