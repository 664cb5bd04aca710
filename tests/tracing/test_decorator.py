"""An observed callable introspects, binds, pickles and type-checks as the plain one does."""

import asyncio
import copy
import functools
import inspect
import pickle
import subprocess
import sys
import typing
import weakref
from pathlib import Path

import cloudpickle
import pytest

from evalr_tracing import configure, current_trace_id, observe, span, update_current_span
from evalr_tracing._model.errors import ConfigError
from tests.support.stored_spans import STORE, read_spans


def plain(question: str, /, limit: int = 3, *more: str, loud: bool = False, **rest: int) -> str:
    """Answer it."""
    return question


async def plain_async(question: str) -> str:
    return question


def plain_stream(question: str) -> typing.Iterator[str]:
    yield question


async def plain_async_stream(question: str) -> typing.AsyncIterator[str]:
    yield question


@observe
def to_uppercase(text):
    return text.upper()


class Agent:
    name = "Ada"

    @observe
    def method(self, text):
        return self.name, text

    @observe
    @classmethod
    def above_class(cls, text):
        return cls.name, text

    @classmethod
    @observe
    def below_class(cls, text):
        return cls.name, text

    @observe
    @staticmethod
    def above_static(text):
        return "Ada", text

    @staticmethod
    @observe
    def below_static(text):
        return "Ada", text

    def __call__(self, text):
        return self.name, text

    def unobserved(self, text):
        return self.name, text


METHODS = ["method", "above_class", "below_class", "above_static", "below_static"]
INSPECTORS = [
    inspect.signature,
    inspect.getdoc,
    inspect.getsource,
    inspect.getfullargspec,
    inspect.isfunction,
    inspect.iscoroutinefunction,
    inspect.isgeneratorfunction,
    inspect.isasyncgenfunction,
    typing.get_type_hints,
    lambda f: (f.__name__, f.__qualname__, f.__module__, f.__defaults__, dict(vars(f))),
]


@pytest.mark.parametrize("function", [plain, plain_async, plain_stream, plain_async_stream])
def test_introspection_is_unchanged(function):
    before = [inspector(function) for inspector in INSPECTORS]
    for observed in (observe(function), observe()(function), observe(fn=function, type="llm")):
        assert [inspector(observed) for inspector in INSPECTORS] == before


def test_arguments_are_stored_by_name():
    observe(plain)("why?", 5, "a", "b", loud=True, depth=2)
    expected = {"question": "why?", "limit": 5, "more": ["a", "b"], "loud": True, "depth": 2}
    assert read_spans()[0].input == expected


@pytest.mark.parametrize("name", METHODS)
def test_method_decorators_work_in_either_order(name):
    class Child(Agent):
        pass

    on_class = [Child()] if name == "method" else []
    assert getattr(Child, name)(*on_class, "hi") == getattr(Child(), name)("hi") == ("Ada", "hi")
    assert list(inspect.signature(getattr(Child(), name)).parameters) == ["text"]
    assert inspect.ismethod(getattr(Child(), name)) == ("static" not in name)
    assert [(s.name, s.input) for s in read_spans()] == [(name, {"text": "hi"})] * 2


def test_bound_method_supports_weak_reference():
    agent = Agent()
    assert weakref.WeakMethod(agent.method)()("hi") == ("Ada", "hi")
    assert agent.method == agent.method != Agent().method
    assert len(read_spans()) == 1


@pytest.mark.parametrize(
    "clone",
    [
        copy.copy,
        copy.deepcopy,
        lambda f: pickle.loads(pickle.dumps(f)),
    ],
)
def test_copies_and_pickles_stay_observed(clone):
    others = [Agent(), functools.partial(Agent.unobserved, Agent()), Agent().unobserved]
    callables = [getattr(Agent(), name) for name in METHODS] + [*map(observe, others)]
    assert clone(to_uppercase) is to_uppercase
    assert clone(Agent.method) is Agent.method
    assert {clone(function)("hi") for function in callables} == {("Ada", "hi")}
    assert len(read_spans()) == len(callables)


def test_renamed_function_pickles():
    assert pickle.loads(pickle.dumps(observe(plain, name="other")))("hi") == "hi"
    assert [span.name for span in read_spans()] == ["other"]


def test_cloudpickle_serializes_observed_callables():
    assert pickle.loads(cloudpickle.dumps(to_uppercase)) is to_uppercase
    for name in METHODS:
        assert pickle.loads(cloudpickle.dumps(getattr(Agent(), name)))("hi") == ("Ada", "hi")
    greeting = "Hello, "
    local = observe(lambda name: greeting + name)
    assert pickle.loads(cloudpickle.dumps(local))("Ada") == "Hello, Ada"


def test_span_covers_coroutine_returned_by_inner_decorator():
    @observe
    @functools.wraps(plain_async)
    def wrapper(question):
        return plain_async(question)

    assert asyncio.run(wrapper("why?")) == "why?"
    assert read_spans()[0].output == "why?"


def test_cached_method_binds_and_keeps_attributes():
    class Search:
        find = observe(functools.lru_cache(lambda self, text: text))

    search = Search()
    assert search.find("a") == search.find("a") == "a"
    assert Search.find.cache_info().hits == 1


@pytest.mark.parametrize("non_function", ["search", Agent, property(plain)])
def test_non_function_is_rejected(non_function):
    with pytest.raises(ConfigError, match="observe decorates a function"):
        observe(non_function)


def test_unknown_option_is_rejected_with_suggestion():
    with pytest.raises(ConfigError, match="Did you mean 'metric_collection'"):
        observe(metric_colection="rag")(plain)


def test_disabled_runtime_passes_calls_through(log):
    configure(enabled=False)

    @observe(metric_collection="rag")
    def answer():
        with span("block"):
            update_current_span(input="why?", output="because")
            return current_trace_id()

    assert answer() is None
    assert read_spans() == []
    assert not STORE.parent.exists()
    assert log.records == []


ANNOTATED_SOURCE = """
import sys
from functools import partial
from typing import TYPE_CHECKING
from evalr_tracing import observe, span, update_current_span, update_llm_span
lazy from wave import Wave_read
if TYPE_CHECKING:
    from fractions import Fraction

class Agent:
    @observe
    def clone(self, audio: Wave_read, share: Fraction, other: undefined.name[1]) -> Agent:
        with span("block", input=Agent.clone):
            update_current_span(input=Agent.clone, metadata={"agent": self})
            update_llm_span(model="small", misspelt=1)
        return self

    def __call__(self, audio: Wave_read) -> None: ...

def transcribe(audio: Wave_read, language: str) -> None: ...

for function in (Agent(), Agent().__call__, partial(transcribe, 1), Agent().clone):
    observe(function)
assert isinstance(Agent().clone(1, 2, 3), Agent)
assert "wave" not in sys.modules
"""


def test_annotations_are_not_evaluated(python):
    assert "ignored unknown field 'misspelt'" in python(ANNOTATED_SOURCE).stderr


TYPED_SOURCE = """
from collections.abc import AsyncIterator
from typing import assert_type
from evalr_tracing.tracing.decorator import observe
from evalr_tracing.tracing.context import carry_context

@observe
def first[T](items: list[T]) -> T: return items[0]

@observe(type="llm", model="m")
async def ask(question: str, *, limit: int = 1) -> str: return question

@observe()
async def stream(question: str) -> AsyncIterator[str]: yield question

class Agent:
    @observe
    def method(self, n: int) -> int: return n
    @observe
    @classmethod
    def make(cls) -> Agent: return cls()
    @staticmethod
    @observe(name="x")
    def helper(n: int) -> str: return ""

async def use() -> None:
    assert_type(first([1]), int)
    assert_type(await ask("why?", limit=2), str)
    assert_type(stream("why?"), AsyncIterator[str])
    assert_type(Agent.make().method(1), int)
    assert_type(Agent().helper(1), str)
    assert_type(carry_context(Agent.helper)(1), str)
    await ask(1)  # type: ignore[arg-type]
    first()  # type: ignore[call-arg]
"""


def test_static_types_are_preserved():
    """Strict mypy also fails on an `ignore` that was not needed, so the last two must be errors."""
    pytest.importorskip("mypy")
    Path("sample.py").write_text(TYPED_SOURCE)
    package = Path(inspect.getfile(observe)).parent
    # Only the two modules under test are read, which takes a tenth of the time.
    files = ["sample.py", package / "decorator.py", package / "context.py"]
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=skip", *files]
    report = subprocess.run(command, capture_output=True, text=True).stdout
    assert "3 source files" in report
    assert [line for line in report.splitlines() if line.startswith("sample.py")] == []
