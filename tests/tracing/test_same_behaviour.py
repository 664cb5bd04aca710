"""Plain and observed bodies are driven through the same random steps, and must log equal events."""

import asyncio
import gc
import random
import types
import warnings
from contextvars import Context, ContextVar

import pytest

from evalr_tracing import configure, current_trace_id, observe
from tests.support.stored_spans import read_spans

RUN_COUNT = 300
BODY_STEPS = ("yield", "yield", "yield", "wait", "delegate", "raise", "return", "set", "read")
ON_ERROR = ("raise", "raise", "continue", "return", "replace", "wait")
ERRORS = (ValueError, KeyboardInterrupt, GeneratorExit, StopIteration, asyncio.CancelledError)
variable = ContextVar("variable", default=None)


def describe_error(error):
    if error is None:
        return None
    return (
        type(error),
        str(error),
        describe_error(error.__context__),
        describe_error(error.__cause__),
    )


@types.coroutine
def suspend():
    return (yield "waiting")


def run_plain_step(step, events):
    if step == "raise":
        raise LookupError("from the body")
    if step == "set":
        variable.set(len(events))
    events.append(("body sees", variable.get()))


def handle_error(error, reaction, events):
    events.append(("caught", describe_error(error)))
    if reaction == "replace":
        raise OSError("replacement")
    return reaction == "return"


def delegate(events):
    try:
        return (yield "delegated")
    finally:
        events.append("delegate ended")


def function(script, events):
    for step, _ in script:
        run_plain_step(step, events)
    return len(script)


def generator(script, events):
    try:
        for step, reaction in script:
            try:
                if step == "return":
                    return "returned"
                if step == "yield":
                    events.append((yield f"chunk {len(events)}"))
                elif step == "delegate":
                    events.append((yield from delegate(events)))
                else:
                    run_plain_step(step, events)
            except BaseException as error:
                if handle_error(error, reaction, events):
                    return "aborted"
                if reaction == "raise":
                    raise
    finally:
        events.append("cleaned up")


async def async_generator(script, events):
    try:
        for step, reaction in script:
            try:
                if step == "return":
                    return
                if step == "yield":
                    events.append((yield f"chunk {len(events)}"))
                elif step == "wait":
                    events.append(await suspend())
                else:
                    run_plain_step(step, events)
            except BaseException as error:
                if handle_error(error, reaction, events):
                    return
                if reaction == "raise":
                    raise
                if reaction == "wait":
                    await suspend()
    finally:
        events.append("cleaned up")


async def coroutine(script, events):
    try:
        for step, reaction in script:
            try:
                if step == "return":
                    return "returned"
                if step in ("yield", "wait"):
                    events.append(await suspend())
                else:
                    run_plain_step(step, events)
            except BaseException as error:
                # Python turns a thrown GeneratorExit into close() at any `await` on the way down.
                if isinstance(error, GeneratorExit) or reaction == "raise":
                    raise
                if handle_error(error, reaction, events):
                    return "aborted"
    finally:
        events.append("cleaned up")


def capture_outcome(action, *arguments):
    try:
        return "returned", action(*arguments)
    except BaseException as error:
        return "raised", describe_error(error)


def run_async_step(awaitable, rng, events):
    """Run one step of an async generator as a loop would, which may cancel it as it waits."""
    resume = capture_outcome(awaitable.send, None)
    while resume == ("returned", "waiting"):
        events.append(resume)
        if rng.random() < 0.3:
            resume = capture_outcome(awaitable.throw, asyncio.CancelledError("cancelled"))
        else:
            resume = capture_outcome(awaitable.send, "resumed")
    return resume


def run_scenario(body, seed):
    rng, events = random.Random(seed), []
    script = [(rng.choice(BODY_STEPS), rng.choice(ON_ERROR)) for _ in range(seed % 8)]
    outcome, running = capture_outcome(body, script, events)
    if outcome == "raised" or isinstance(running, int):
        return [*events, running, variable.get()]
    is_async = isinstance(running, types.AsyncGeneratorType)
    events.append((type(running), running.__name__, running.__qualname__))
    for number in range(20):
        method = rng.choice(["send"] * 5 + ["throw", "close"]) if number < 10 else "close"
        arguments_by_method = {"send": [rng.choice([None, None, number])], "close": []}
        arguments = arguments_by_method.get(method, [rng.choice(ERRORS)("thrown")])
        if rng.random() < 0.2:
            variable.set(f"set by the consumer at {number}")
        if is_async:
            events.append(run_async_step(getattr(running, f"a{method}")(*arguments), rng, events))
        else:
            events.append(capture_outcome(getattr(running, method), *arguments))
        events.append(("consumer sees", variable.get()))
        if not isinstance(running, types.CoroutineType):  # whose consumer is its own task
            assert current_trace_id() is None
    assert current_trace_id() is None
    return events


@pytest.mark.filterwarnings("ignore:coroutine 'coroutine' was never awaited")
@pytest.mark.parametrize("settings", [{}, {"sample_rate": 0}, {"enabled": False}], ids=str)
@pytest.mark.parametrize("body", [function, generator, async_generator, coroutine])
def test_observed_body_behaves_like_plain_body(body, settings):
    configure(**settings)
    observed = observe(body, capture_input=False)
    for seed in range(RUN_COUNT):
        assert Context().run(run_scenario, observed, seed) == Context().run(
            run_scenario, body, seed
        ), seed
    gc.collect()
    span_count = len(read_spans())
    if settings:
        assert span_count == 0
    elif body is coroutine:  # one that never ran has no span
        assert RUN_COUNT / 2 < span_count < RUN_COUNT
    else:
        assert span_count == RUN_COUNT


def test_results_and_exceptions_keep_identity():
    result, error = object(), ValueError("no")

    @observe
    def fail():
        raise error

    assert observe(lambda: result)() is result
    with pytest.raises(ValueError, match="no") as raised:
        fail()
    assert raised.value is error
    assert [(s.status, s.error) for s in read_spans()] == [
        ("ok", None),
        ("error", "ValueError: no"),
    ]


@pytest.mark.parametrize("body", [function, generator, async_generator, coroutine])
def test_wrong_arguments_raise_at_call_time(body):
    assert capture_outcome(observe(body), 1, 2, 3) == capture_outcome(body, 1, 2, 3)


def test_unawaited_coroutine_warns_once_with_its_name():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        observe(coroutine)([], [])
    assert [str(warning.message) for warning in caught] == [
        "coroutine 'coroutine' was never awaited"
    ]


def test_timeout_cancels_observed_coroutine():
    @observe
    async def slow():
        await asyncio.sleep(60)

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(slow(), 0.01))
    assert [span.status for span in read_spans()] == ["cancelled"]


def test_closing_generator_frees_locals_without_gc():
    freed = []

    class Resource:
        def __del__(self):
            freed.append(True)

    @observe
    def read():
        resource = Resource()
        yield bool(resource)

    gc.disable()
    try:
        stream = read()
        next(stream)
        stream.close()
        assert freed
    finally:
        gc.enable()
