"""Any value is captured as strict JSON, within size limits and without side effects."""

import enum
import io
import random
from collections import OrderedDict, UserDict, defaultdict, deque, namedtuple
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import PurePosixPath
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel, RootModel, ValidationError

from evalr_tracing import (
    LLMTestCase,
    configure,
    flush,
    observe,
    stats,
    update_current_span,
    update_current_trace,
)
from tests.support import recorded_cases as fixtures
from tests.support.stored_spans import (
    create_exporting_provider,
    dump_store,
    read_spans,
    read_traces,
)

recorded_cases = fixtures.recorded_cases
NAN, INFINITY = float("nan"), float("inf")


@dataclass
class Box:
    item: object
    label: str = "kept"


class Slotted:
    __slots__ = ("item", "label", "unset")

    def __init__(self, item):
        self.item, self.label = item, "kept"


class Model(BaseModel, extra="allow"):
    item: object


class Colour(enum.Enum):
    RED = "red"


@observe
def accept_value(value, other=None):
    pass


def capture_value(value):
    accept_value(value)
    return read_spans()[-1].input["value"]


@observe(metric_collection="Recorder")
def submit_case(**fields):
    update_current_span(test_case=LLMTestCase(**fields))


def test_values_are_converted_to_json_data():
    pairs = [
        (Box((NAN, 1.5)), {"item": ["nan", 1.5], "label": "kept"}),
        (Slotted({INFINITY}), {"item": ["inf"], "label": "kept"}),
        (Model(item=deque([1]), more=2), {"item": [1], "more": 2}),
        (RootModel[list[int]]([1]), [1]),
        (namedtuple("Point", "x y")(1, 2), {"x": 1, "y": 2}),
        ({1: 2, (3, 4): 5, None: 6, Colour.RED: 7}, {"1": 2, "[3, 4]": 5, "None": 6, "red": 7}),
        ([OrderedDict(a=1), UserDict(a=1), defaultdict(int, a=1)], [{"a": 1}] * 3),
        (frozendict(a=frozendict(b=[1])), {"a": {"b": [1]}}),
        (
            t"{'Ada'!r} owes {9.5:.2f} for {[Box(1)]}",
            """'Ada' owes 9.50 for [{"item": 1, "label": "kept"}]""",
        ),
        (t"{3:custom} by {date(2027, 1, 4):%d %B}", "3 by 04 January"),
        (SimpleNamespace(shown=1, _private=2), {"shown": 1}),
        ([date(2027, 1, 4), Decimal("1.10"), PurePosixPath("/a")], ["2027-01-04", "1.10", "/a"]),
        (np.array([[1.0, NAN]]), [[1.0, "nan"]]),
        ([np.float32(INFINITY), np.int64(3), np.bool_(True)], ["inf", 3, True]),
        (pd.DataFrame({"a": [1.0, NAN]}), [{"a": 1.0}, {"a": "nan"}]),
        (pd.Series([1.0, -INFINITY]), [1.0, "-inf"]),
        (
            [b"abc", 10**5000, len, Box],
            ["<3 bytes>", "<int>", "<builtin_function_or_method>", "<type>"],
        ),
    ]
    assert capture_value([value for value, _ in pairs]) == [expected for _, expected in pairs]


@pytest.mark.parametrize("kind", [Box, Slotted])
def test_cycle_is_replaced_by_marker(kind):
    box = kind(None)
    box.item = {"list": [box, 1]}
    assert capture_value(box) == {"item": {"list": ["<cycle>", 1]}, "label": "kept"}


def test_shared_reference_is_not_a_cycle():
    shared = [1]
    assert capture_value([shared, shared]) == [[1], [1]]


def test_iterators_and_files_are_not_consumed():
    iterators = [(n for n in range(3)), iter([0, 1]), io.StringIO("0")]
    assert capture_value(iterators) == ["<generator>", "<list_iterator>", "<StringIO>"]
    assert [int(next(iterator)) for iterator in iterators] == [0, 0, 0]


def test_capture_runs_no_user_code():
    hook_calls = []

    def record_hook_call(*_):
        hook_calls.append(True)
        raise RuntimeError

    hooks = ("__repr__", "__str__", "__iter__", "__len__", "__getitem__", "__getattr__", "__bool__")
    body = dict.fromkeys((*hooks, "items", "get_secret_value"), record_hook_call) | {
        "size": property(record_hook_call)
    }
    values = [type("Lazy", (base,), body)() for base in (object, list, dict, Mapping)]
    assert capture_value(values) == ["<Lazy>", [], {}, "<Lazy>"]
    assert capture_value(t"{values[0]} {values[0]!r}") == "<Lazy> '<Lazy>'"
    assert hook_calls == []


def test_later_mutation_does_not_affect_stored_or_judged_values(recorded_cases):
    passages, history = ["first"], [{"role": "user", "content": "Hi"}]
    accept_value(history)
    submit_case(input="q", retrieval_context=passages)
    passages.append("second")
    history[0]["content"] = "changed"
    history.append({})
    assert read_spans()[0].input == {"value": [{"role": "user", "content": "Hi"}]}
    assert recorded_cases[0].retrieval_context == ["first"]


def test_lone_surrogate_is_stored_exported_and_judged(recorded_cases):
    for text in ("fine", "half \ud83d", "nul \0"):
        submit_case(input=text, metadata={text: text})
    assert [span.input["input"] for span in read_spans()] == ["fine", "half �", "nul \0"]
    assert {case.input for case in recorded_cases} == {"fine", "half �", "nul \0"}
    provider, exported = create_exporting_provider()
    configure(tracer_provider=provider, export_content=True)
    accept_value("half \ud83d")
    assert exported()[0].attributes["input.value"] == '{"value":"half �"}'


def test_long_string_is_truncated_with_marker():
    assert capture_value("word " * 30_000) == "word " * 20_000 + "[cut: 50,000 more characters]"
    assert capture_value("word " * 10**7) == "word " * 2000 + "[cut: 49,990,000 more characters]"


def test_large_argument_does_not_displace_next_argument():
    accept_value(["word " * 100] * 1_000_000, "the question")
    arguments = read_spans()[0].input
    assert arguments["value"][-1] == "[cut: 999,047 more items]"
    assert arguments["other"] == "the question"


@pytest.mark.parametrize("nest", [lambda v: [v, v], lambda v: {"a": v, "b": v}, lambda v: [v]])
def test_deep_and_exponential_values_are_truncated(nest):
    value = "leaf"
    for _ in range(200):
        value = nest(value)
    accept_value(value)
    content = read_spans()[0].content
    assert "[cut: nested too deeply]" in content
    assert len(content) < 1_000_000


def test_oversized_case_is_rejected_not_truncated(recorded_cases, log):
    long = "word " * 200_000
    submit_case(input="q", actual_output=long)
    submit_case(input="q", actual_output=long * 5)
    assert flush()
    assert [case.actual_output for case in recorded_cases] == [long]
    assert stats().errors == 1
    assert "over the limit of 4,000,000 characters" in log.warnings[0]


def test_capture_can_be_disabled_per_function():
    observe(capture_input=False)(str.upper)("private")
    observe(capture_output=False)(lambda text: text)("shown")
    assert [(s.input, s.output) for s in read_spans()] == [
        (None, "PRIVATE"),
        ({"text": "shown"}, None),
    ]


def test_random_json_data_round_trips():
    rng = random.Random(3)

    def generate_value(depth):
        leaves = [None, True, rng.getrandbits(70), rng.random(), "é" * rng.randrange(1500)]
        if depth == 0 or rng.random() < 0.3:
            return rng.choice(leaves)
        items = [generate_value(depth - 1) for _ in range(rng.randrange(4))]
        return items if rng.random() < 0.5 else {f"key {n}": v for n, v in enumerate(items)}

    values = [generate_value(5) for _ in range(200)]
    for value in values:
        accept_value(value)
    assert [span.input["value"] for span in read_spans()] == values


@pytest.mark.parametrize("last", ["Bye.", "word " * 30_000, ["nested"], None], ids=range(4))
def test_long_history_is_copied_and_truncated_like_short_history(last):
    @observe
    def chat(messages):
        messages[0]["content"] = "changed"

    for length in (2, 50):
        history = [{"role": "user", "content": "Hi."} for _ in range(length)]
        chat([*history, {"role": "user", "content": last}])
    short, long = (span.input["messages"] for span in read_spans())
    assert (len(long), long[0]["content"], long[-1]) == (51, "Hi.", short[-1])


@pytest.mark.parametrize(
    "wrap",
    [lambda password: frozendict(password=password), lambda password: t"login with {password}"],
    ids=["frozendict", "template"],
)
def test_secret_in_frozendict_or_template_is_masked_everywhere(wrap):
    observe(lambda config: "login failed with Tr0ub4dor-3x")(wrap("Tr0ub4dor-3x"))
    assert read_spans()[0].output == "login failed with [masked: secret]"
    assert "Tr0ub4dor" not in dump_store()


def test_frozendict_and_template_are_judged_as_dictionary_and_text(recorded_cases):
    days = 5

    @observe(metric_collection="Recorder")
    def answer_question():
        case = frozendict(input=t"In {days} days?", metadata=frozendict(plan=t"tier {days}"))
        update_current_span(test_case=case, output=frozendict(role="assistant", content=t"{days}."))
        update_current_trace(metadata=frozendict(days=t"{days}"))

    answer_question()
    submit_case(input=t"In {days} days?", retrieval_context=[t"{days} days."])
    assert flush()
    by_output = {case.actual_output: case for case in recorded_cases}
    assert (by_output["5."].input, by_output["5."].metadata) == ("In 5 days?", {"plan": "tier 5"})
    assert by_output[None].retrieval_context == ["5 days."]
    assert read_traces()[0].metadata == {"days": "5"}


def test_case_built_outside_span_accepts_frozendict_and_template():
    days = 5
    case = LLMTestCase(input=t"{days}?", context=[t"{days}."], metadata=frozendict(days=days))
    assert case == LLMTestCase(input="5?", context=["5."], metadata={"days": 5})
    with pytest.raises(ValidationError, match="input"):
        LLMTestCase(input=days)
