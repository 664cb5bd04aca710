"""Inspect users' functions without raising on their annotations or forcing a lazy import."""

import inspect
import re
from annotationlib import Format
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FunctionType, LazyImportType, MethodType
from typing import Any

lazy from evalr_tracing._model.cases import ConversationalTestCase


def get_signature(function: Callable[..., object]) -> inspect.Signature:
    """The signature, with each annotation as source text."""
    return inspect.signature(_detach_globals(function), annotation_format=Format.STRING)


def get_input_annotation(function: Callable[..., object]) -> type | None:
    """The class of the first parameter's annotation, if that class is already loaded.

    `ConversationalTestCase` is also recognized by name, because it makes a metric multi-turn.
    """
    parameter = next(iter(get_signature(function).parameters.values()), None)
    if parameter is None or parameter.annotation is parameter.empty:
        return None
    namespace = _get_annotation_namespace(function)
    # An annotation may itself be a string.
    annotation = _evaluate_text(_evaluate_text(parameter.annotation, namespace), namespace)
    if isinstance(annotation, type):
        return annotation
    is_conversation = re.search(r"\bConversationalTestCase\b", str(annotation))
    return ConversationalTestCase if is_conversation else None


def _detach_globals(function: Any) -> Any:
    """A callable with the same signature, whose annotations cannot read any global.

    Even `Format.STRING` first evaluates the annotations, which would force their lazy imports.
    """
    function = inspect.unwrap(
        function, stop=lambda f: isinstance(f, MethodType) or hasattr(f, "__signature__")
    )
    if isinstance(function, MethodType):
        return MethodType(_detach_globals(function.__func__), function.__self__)
    if isinstance(function, partial):
        return partial(_detach_globals(function.func), *function.args, **function.keywords)
    if hasattr(function, "__signature__") or not callable(function):
        return function
    if isinstance(call := type(function).__call__, FunctionType):
        return MethodType(_detach_globals(call), function)
    if not isinstance(function, FunctionType) or not function.__annotate__:
        return function
    detached = _copy_without_globals(function)
    detached.__annotate__ = _copy_without_globals(function.__annotate__)
    return detached


def _copy_without_globals(function: Any) -> FunctionType:
    return FunctionType(
        function.__code__,
        {},
        None,
        function.__defaults__,
        function.__closure__,
        function.__kwdefaults__,
    )


def _evaluate_text(annotation: object, namespace: dict[str, Any]) -> object:
    if not isinstance(annotation, str):
        return annotation
    loaded = {name: value for name, value in namespace.items() if type(value) is not LazyImportType}
    try:
        return eval(annotation, loaded)
    except Exception:
        return str(namespace.get(annotation, annotation))  # of a lazy import: its original name


def _get_annotation_namespace(function: Any) -> dict[str, Any]:
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return _get_annotation_namespace(function.func)
    if not inspect.isroutine(function):
        function = type(function).__call__
    namespace = dict(getattr(function, "__globals__", {}))
    if annotate := getattr(function, "__annotate__", None):
        for name, cell in zip(
            annotate.__code__.co_freevars, annotate.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # a local variable that is not assigned yet
                namespace[name] = cell.cell_contents
    return namespace


def accepts_arguments(function: Callable[..., object], *args: object) -> bool:
    try:
        get_signature(function).bind(*args)
    except TypeError:
        return False
    except ValueError:  # some built-ins have no signature
        pass
    return True
