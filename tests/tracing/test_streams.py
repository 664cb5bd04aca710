"""A stream's span lasts as long as the stream, is current only in its body, and ends once."""

import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from types import SimpleNamespace as Chunk

import pytest

from evalr_tracing import (
    MetricCollection,
    configure,
    current_trace_id,
    flush,
    metric,
    observe,
    span,
    update_current_trace,
)
from tests.support.stored_spans import read_spans


@observe
def look_up_word(word):
    return word


@observe
def stream_words(cleanup_trace_ids=None):
    try:
        for word in ("One ", "two ", "three."):
            yield look_up_word(word)
    finally:
        if cleanup_trace_ids is not None:
            cleanup_trace_ids.append(current_trace_id())


@observe
async def stream_words_async(cleanup_trace_ids):
    try:
        for word in ("One ", "two ", "three."):
            await asyncio.sleep(0)
            yield word
    finally:
        await asyncio.sleep(0)
        cleanup_trace_ids.append(current_trace_id())


def record_stream_output(chunks, **options):
    def stream():
        yield from chunks

    assert list(observe(stream, **options)()) == chunks
    return read_spans()[-1].output


def test_text_is_joined_and_time_to_first_chunk_recorded():
    assert "".join(stream_words()) == "One two three."
    stream = read_spans()[0]
    assert (stream.output, stream.status) == ("One two three.", "ok")
    assert 0 < stream.time_to_first_chunk < (stream.ended - stream.started) / 1e9


def test_chunks_consumed_on_other_threads_share_trace():
    @observe
    def reply():
        with span("block"):
            yield from stream_words()
        yield look_up_word("after")

    stream = reply()
    for _ in range(5):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(Context().run, next, stream, None).result()
    stored = read_spans()
    names = {row.span_id: row.name for row in stored}
    assert [(row.name, names.get(row.parent_id)) for row in stored] == [
        ("reply", None),
        ("block", "reply"),
        ("stream_words", "block"),
        *[("look_up_word", "stream_words")] * 3,
        ("look_up_word", "reply"),
    ]


def test_trace_is_judged_after_returned_stream_ends(sink):
    @metric
    def is_complete(case):
        return case.actual_output == "One two three."

    @observe
    def body():
        text = ""
        for word in stream_words():
            update_current_trace(output=(text := text + word))
            yield word

    @observe(metric_collection="Answers")
    def handler():
        update_current_trace(input="Count.")
        return {"body": body()}

    configure(collections=[MetricCollection("Answers", [is_complete])], sinks=[sink])
    stream = handler()["body"]
    next(stream)
    assert flush()
    assert sink == []
    list(stream)
    root, child, *_ = read_spans()
    assert child.parent_id == root.span_id
    assert [(score.level, score.passed) for score in sink] == [("trace", True)]


@pytest.mark.parametrize("stop", [lambda streams: streams[0].close(), list.clear])
def test_closed_or_dropped_stream_is_partial(stop):
    streams = [stream_words(cleanup_trace_ids := [])]
    next(streams[0])
    stop(streams)
    assert len(cleanup_trace_ids) == 1
    assert cleanup_trace_ids[0] is not None
    assert [(s.status, s.output) for s in read_spans() if s.name == "stream_words"] == [
        ("partial", "One ")
    ]


def test_unread_stream_ends_its_span():
    stream_words()
    assert [(s.status, s.output) for s in read_spans()] == [("partial", None)]


def test_failed_stream_keeps_partial_output():
    @observe
    def failing():
        yield "So far"
        raise OSError("lost")

    with pytest.raises(OSError, match="lost"):
        list(failing())
    assert [(s.status, s.output) for s in read_spans()] == [("error", "So far")]


@pytest.mark.parametrize("waits_in", ["the stream", "the consumer"])
def test_cancelling_consumer_ends_span_immediately(waits_in):
    @observe
    async def slow():
        yield "One "
        await asyncio.sleep(60 if waits_in == "the stream" else 0)
        yield "two."

    async def read(stream):
        async for _ in stream:
            await asyncio.sleep(60 if waits_in == "the consumer" else 0)

    async def main():
        consumer = asyncio.create_task(read(stream := slow()))
        await asyncio.sleep(0.01)
        consumer.cancel("enough")
        with pytest.raises(asyncio.CancelledError, match="enough"):
            await consumer
        assert [(s.status, s.output) for s in read_spans()] == [("cancelled", "One ")]
        await read(stream) if waits_in == "the stream" else await anext(stream)

    asyncio.run(main())
    assert [span.status for span in read_spans()] == ["cancelled"]


@pytest.mark.parametrize("closer", ["another task", "the garbage collector", "the loop's end"])
def test_async_stream_can_be_closed_from_another_context(closer, caplog):
    cleanup_trace_ids, streams = [], []

    async def start():
        streams.append(stream_words_async(cleanup_trace_ids))
        await anext(streams[0])
        assert current_trace_id() is None

    async def main():
        await asyncio.create_task(start())
        if closer == "another task":
            await streams[0].aclose()
        elif closer == "the garbage collector":
            streams.clear()
            gc.collect()
            await asyncio.sleep(0.01)
        assert current_trace_id() is None

    asyncio.run(main())
    assert len(cleanup_trace_ids) == 1
    assert cleanup_trace_ids[0] is not None
    assert [(s.status, s.output) for s in read_spans()] == [("partial", "One ")]
    assert caplog.records == []


class AIMessageChunk(Chunk):
    pass


@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: Chunk(choices=[Chunk(delta=Chunk(content=text))]),
        lambda text: {"choices": [{"delta": {"content": text}}]},
        lambda text: Chunk(type="content_block_delta", delta=Chunk(text=text)),
        lambda text: Chunk(type="response.output_text.delta", delta=text),
        lambda text: Chunk(candidates=[Chunk(content=Chunk(parts=[Chunk(text=text)]))]),
        lambda text: {"message": {"role": "assistant", "content": text}},
        lambda text: AIMessageChunk(content=text),
    ],
)
def test_vendor_chunks_are_stored_as_text(wrap):
    chunks = [wrap(None), wrap("Hel"), wrap("lo"), wrap(None), Chunk(choices=[], usage=7)]
    assert record_stream_output(chunks) == "Hello"


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ([], None),
        ([b"caf\xc3", b"\xa9"], "café"),
        ([b"\xff\xfb", b"\x90\x00"], "<4 bytes>"),
        (["a", "b", {"sources": [1]}, "c"], ["ab", {"sources": [1]}, "c"]),
        ([{"content": "a"}, {"content": "b"}], [{"content": "a"}, {"content": "b"}]),
        (["Use sk-proj-A1b2C3", "d4E5f6G7h8J9k0", 1], ["Use [masked: key]", 1]),
    ],
)
def test_other_chunks_are_stored_unchanged(chunks, expected):
    assert record_stream_output(chunks) == expected


def test_retriever_passages_are_not_joined():
    assert record_stream_output(["First.", "Second."], type="retriever") == ["First.", "Second."]


@pytest.mark.parametrize("chunks", [["word "] * 50_000, ["word " * 50_000], [b"word " * 50_000]])
def test_long_stream_is_truncated_with_marker(chunks):
    output = record_stream_output(chunks)
    assert output.endswith("word [cut: the rest of the stream]")
    assert 50_000 < len(output) <= 100_000


def test_capture_output_false_disables_chunk_capture():
    assert record_stream_output(["private"], capture_output=False) is None


def stream_in_block():
    with span("block"):
        yield look_up_word("first")
        yield look_up_word("second")
    yield look_up_word("after")


def test_block_stays_open_across_threads():
    stream = observe(stream_in_block)()
    for _ in range(4):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(next, stream, None).result()
            assert pool.submit(current_trace_id).result() is None
    root, block, first, second, after = read_spans()
    assert first.parent_id == second.parent_id == block.span_id
    assert block.parent_id == after.parent_id == root.span_id
    assert {row.status for row in (root, block)} == {"ok"}


def test_block_ended_on_another_thread_is_not_a_parent():
    with ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            stream = stream_in_block()
            pool.submit(next, stream).result()
            stream.close()
        pool.submit(look_up_word, "next request").result()
    assert [row.parent_id for row in read_spans() if row.output != "first"] == [None] * 3


def test_blocks_ended_out_of_order_restore_context():
    streams = [stream_in_block(), stream_in_block()]
    for stream in streams:
        next(stream)
    for stream in streams:
        stream.close()
    assert current_trace_id() is None
