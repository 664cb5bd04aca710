"""A returned response or a stream of chunks records its model and tokens, once for each call."""

import asyncio
from types import SimpleNamespace

import genai_prices
import pytest
import wrapt

from evalr_tracing import (
    configure,
    observe,
    update_current_span,
    update_current_trace,
    update_llm_span,
)
from tests.support.responses import (
    ANSWER,
    GEMINI_MODEL,
    OPENAI_MODEL,
    REASONING,
    RESPONSES,
    STREAMS,
    TOKENS,
    build_anthropic_events,
    build_chat_chunks,
    build_chat_completion,
)
from tests.support.stored_spans import create_exporting_provider, dump_store, read_spans


@observe
def call_model(response=None):
    return build_chat_completion()


def record_stream(chunks, **options):
    def stream_chunks():
        yield from chunks

    assert list(observe(stream_chunks, **options)()) == chunks
    return read_spans()[-1]


def get_tokens(span):
    return {key: value for key, value in vars(span).items() if key.endswith("_tokens")}


@pytest.mark.parametrize("name", RESPONSES)
def test_returned_response_records_model_and_tokens(name):
    response, model = RESPONSES[name]
    observe(lambda: response)()
    (span,) = read_spans()
    assert (vars(span).get("model"), get_tokens(span)) == (model, TOKENS)


@pytest.mark.parametrize("name", STREAMS)
def test_stream_records_answer_reasoning_model_and_tokens(name):
    chunks, model = STREAMS[name]
    span = record_stream(chunks)
    assert (span.output, span.reasoning) == (ANSWER, REASONING)
    assert (vars(span).get("model"), get_tokens(span)) == (model, TOKENS)


def test_think_tags_in_text_stream_are_stored_as_reasoning():
    span = record_stream(["<thi", f"nk>{REASONING}</", "think>", ANSWER])
    assert (span.output, span.reasoning) == (ANSWER, REASONING)


def test_stream_without_text_stores_its_tool_calls():
    fragments = [(0, "get_order", '{"id"'), (1, "get_time", ""), (0, None, ": 7}")]
    deltas = [
        {"tool_calls": [{"index": index, "function": {"name": name, "arguments": arguments}}]}
        for index, name, arguments in fragments
    ]
    assert record_stream(build_chat_chunks(*deltas)).output == [
        {"name": "get_order", "input_parameters": {"id": 7}},
        {"name": "get_time", "input_parameters": None},
    ]


def test_usage_is_read_after_output_and_reasoning_are_truncated():
    deltas = [{"reasoning": "word " * 200}, {"content": "word " * 200}] * 200
    span = record_stream(build_chat_chunks(*deltas))
    for text in (span.output, span.reasoning):
        assert text.endswith("[cut: the rest of the stream]")
        assert len(text) <= 100_000
    assert get_tokens(span) == TOKENS


def test_capture_output_false_keeps_usage_and_no_content():
    record_stream(build_chat_chunks(), capture_output=False)
    observe(build_chat_completion, capture_output=False)()
    assert [*map(get_tokens, read_spans())] == [TOKENS, TOKENS]
    assert REASONING not in dump_store()
    assert "Refunds" not in dump_store()


def test_stream_of_several_model_calls_sums_their_tokens():
    span = record_stream([*build_chat_chunks(), *STREAMS["gemini"][0]])
    assert get_tokens(span) == {key: 2 * count for key, count in TOKENS.items()}
    assert [call["model"] for call in span.model_calls] == [OPENAI_MODEL, GEMINI_MODEL]


@pytest.mark.parametrize("name", sorted(STREAMS.keys() & RESPONSES.keys()))
def test_final_response_after_its_chunks_is_not_counted_again(name):
    assert get_tokens(record_stream([*STREAMS[name][0], RESPONSES[name][0]])) == TOKENS


def test_sibling_that_passes_on_a_response_or_stream_counts_nothing():
    @observe
    def stream_chunks():
        yield from build_chat_chunks(response_id="c2")

    @observe
    def relay_chunks(chunks):
        yield from chunks

    @observe
    def handle_request():
        observe(lambda state: state["response"])({"response": call_model()})
        list(relay_chunks(stream_chunks()))

    handle_request()
    counted = [span.name for span in read_spans() if get_tokens(span)]
    assert sorted(counted) == ["call_model", "stream_chunks"]


def test_cumulative_usage_in_every_chunk_is_not_summed():
    chunks = [
        chunk | {"usage": {"prompt_tokens": 9, "completion_tokens": index}}
        for index, chunk in enumerate(build_chat_chunks())
    ]
    assert get_tokens(record_stream(chunks)) == {
        "input_tokens": 9,
        "output_tokens": len(chunks) - 1,
    }


@pytest.mark.parametrize("counts", [{}, {"input_tokens": 200}])
def test_anthropic_final_event_may_omit_input_counts(counts):
    events = build_anthropic_events(final_usage={"output_tokens": 50} | counts)
    assert get_tokens(record_stream(events)) == TOKENS


def test_stream_without_usage_records_model_only():
    span = record_stream(build_chat_chunks()[:-1])
    assert (span.model, get_tokens(span)) == (OPENAI_MODEL, {})


def test_response_passed_through_several_spans_is_counted_once():
    @observe
    def answer_question():
        return observe(lambda response: response)(call_model())

    answer_question()
    assert [*map(get_tokens, read_spans())] == [{}, TOKENS, {}]


def test_chunks_forwarded_by_outer_generator_are_counted_once():
    @observe
    def forward_chunks():
        yield from observe(lambda: (yield from build_chat_chunks()))()

    list(forward_chunks())
    assert [*map(get_tokens, read_spans())] == [{}, TOKENS]


def test_concurrent_calls_with_equal_counts_are_each_counted():
    @observe
    async def call_model_async(response_id):
        await asyncio.sleep(0)
        return build_chat_completion() | {"id": response_id}

    @observe
    async def call_twice():
        await asyncio.gather(call_model_async("c1"), call_model_async("c2"))

    asyncio.run(call_twice())
    assert [*map(get_tokens, read_spans())] == [{}, TOKENS, TOKENS]


def test_values_set_by_application_take_precedence():
    @observe(model="deployment", cost_per_input_token=2, cost_per_output_token=1)
    def generate(token_count):
        update_llm_span(input_token_count=token_count, output_token_count=token_count)
        return build_chat_completion()

    generate(1)
    generate(None)
    assert [(s.model, s.response_model, s.input_tokens, s.cost) for s in read_spans()] == [
        ("deployment", OPENAI_MODEL, 1, 3),
        ("deployment", OPENAI_MODEL, 1000, 2050),
    ]


def test_usage_is_exported_in_genai_attributes():
    provider, get_exported = create_exporting_provider()
    configure(tracer_provider=provider)
    call_model()
    attributes = get_exported()[0].attributes
    assert {key: value for key, value in attributes.items() if ".usage." in key} == {
        "gen_ai.usage.input_tokens": 1000,
        "gen_ai.usage.output_tokens": 50,
        "gen_ai.usage.cache_read.input_tokens": 800,
    }


def test_reading_usage_runs_no_code_of_the_value():
    class Lazy:
        def __getattribute__(self, name):
            raise AssertionError(name)

        __bool__ = __eq__ = __iter__ = __len__ = lambda *_: pytest.fail("Lazy was evaluated.")

    value = SimpleNamespace(choices=[Lazy()], usage=Lazy(), model=Lazy(), raw=Lazy())
    for result in (Lazy(), value, wrapt.ObjectProxy(1)):
        assert observe(lambda result=result: result)() is result
    assert [*map(get_tokens, read_spans())] == [{}, {}, {}]


def test_returned_generator_of_application_is_not_followed():
    generator = (word for word in ["One"])
    assert observe(lambda: generator)() is generator
    assert [span.status for span in read_spans()] == ["ok"]


def test_key_split_across_token_events_is_masked():
    key = "sk-proj-Ab3dEf6hIj9kLm2nOp5qRs8tUv1wXy4zAb3dEf6h"
    events = [{"type": "token", "text": key[start : start + 6]} for start in range(0, len(key), 6)]
    output = record_stream([*events, {"type": "done", "text": ""}]).output
    assert output == [{"type": "token", "text": "[masked: key]"}, {"type": "done", "text": ""}]


def test_list_price_cost_discounts_cached_tokens():
    call_model()
    usage = genai_prices.Usage(**TOKENS)
    expected_cost = float(genai_prices.calc_price(usage, OPENAI_MODEL).total_price)
    (span,) = read_spans()
    assert span.cost == pytest.approx(expected_cost)
    observe(update_llm_span)(model=OPENAI_MODEL, input_token_count=1000, output_token_count=50)
    assert read_spans()[1].cost > span.cost


def test_each_call_of_a_stream_is_priced_at_its_own_model():
    streams = STREAMS["openai chat"][0], STREAMS["gemini"][0]
    first, second = (record_stream(chunks).cost for chunks in streams)
    assert record_stream([*streams[0], *streams[1]]).cost == pytest.approx(first + second)


@pytest.mark.parametrize(
    "chunks",
    [
        build_chat_chunks(model="unlisted-model"),
        build_chat_chunks()[:-1],
        [*build_chat_chunks(model="unlisted-model", response_id="c0"), *build_chat_chunks()],
        STREAMS["bedrock"][0],
        [{"model": "deepseek-r1", "done": True, "prompt_eval_count": 9, "eval_count": 9}],
    ],
    ids=["unlisted", "no usage", "partly unlisted", "no model", "self-hosted"],
)
def test_unknown_cost_is_absent(chunks):
    assert "cost" not in vars(record_stream(chunks))


def test_price_list_is_not_loaded_on_application_thread(python):
    python("""
        import sys, threading
        from evalr_tracing import flush, observe
        from tests.support.responses import build_chat_completion

        importing_threads = set()

        class ImportRecorder:
            def find_spec(self, name, *_):
                if name.startswith("genai_prices"):
                    importing_threads.add(threading.current_thread())

        sys.meta_path.insert(0, ImportRecorder())
        observe(build_chat_completion)()
        assert flush()
        assert importing_threads and threading.main_thread() not in importing_threads
    """)


@pytest.mark.parametrize(
    "update", [lambda output: output, update_current_span, update_current_trace]
)
@pytest.mark.parametrize(
    "output", [RESPONSES["gemini"][0], f"{REASONING}</think>{ANSWER}"], ids=range(2)
)
def test_reasoning_of_result_or_case_is_stored(update, output):
    observe(update)(output=output)
    assert read_spans()[0].reasoning == REASONING
