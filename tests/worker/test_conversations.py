"""Thread evaluation across processes, from inside a turn, with late turns and when idle."""

import asyncio
import json

import pytest

from evalr_tracing import (
    ConversationalTestCase,
    MetricCollection,
    a_evaluate_thread,
    configure,
    evaluate_thread,
    flush,
    metric,
    observe,
    split_bucket,
    stats,
    update_current_trace,
)
from tests.support.app import read_table_rows, record_test_turn, turn_count, wait_until

pytestmark = pytest.mark.usefixtures("store")

PROGRAM_PRELUDE = """
    import sys
    from evalr_tracing import MetricCollection, configure, flush
    from tests.support.app import record_test_turn, turn_count
    configure(collections=[MetricCollection("Chat", [turn_count])])
"""


def configure_chat(sinks=(), sample_rate=None, **options):
    collection = MetricCollection("Chat", [turn_count], **options)
    configure(collections=[collection], sinks=sinks, sample_rate=sample_rate)


def read_scored_turn_counts():
    return [round(row["number"] * 1000) for row in read_table_rows("scores")]


def test_reevaluation_replaces_the_score_and_states_the_turn_count(sink):
    configure_chat([sink])
    record_test_turn("t")
    evaluate_thread("t", "Chat").result(30)
    record_test_turn("t")
    evaluate_thread("t", "Chat")
    assert flush()
    first, second = sink
    assert (second.id, second.timestamp) == (first.id, first.timestamp)
    assert "Covers 4 turns." in second.reason
    assert read_scored_turn_counts() == [4]


def test_turns_of_an_exited_process_are_evaluated(python):
    python(PROGRAM_PRELUDE + "    record_test_turn('t'); record_test_turn('t')")
    configure_chat()
    evaluate_thread("t", "Chat").result(30)
    assert read_scored_turn_counts() == [4]


@pytest.mark.parametrize("evaluate", [evaluate_thread, a_evaluate_thread])
def test_call_inside_the_last_turn_includes_it_and_evaluates_once(sink, evaluate):
    @observe
    def run_last_turn():
        evaluate("t", "Chat")
        update_current_trace(thread_id="t", input="Bye", output="Bye.")

    configure_chat([sink])
    record_test_turn("t")
    run_last_turn()
    assert flush()
    assert read_scored_turn_counts() == [4]
    assert len(sink) == 1


def test_await_inside_the_turn_does_not_deadlock():
    @observe
    async def run_last_turn():
        update_current_trace(thread_id="t", input="Bye")
        result = await a_evaluate_thread("t", "Chat")
        update_current_trace(output="Bye.")
        return result

    configure_chat()
    result = asyncio.run(asyncio.wait_for(run_last_turn(), 30))
    assert result.scores[0].value == 0.001
    assert flush()
    assert read_scored_turn_counts() == [2]


def test_turn_of_an_open_stream_is_included_when_it_ends():
    @observe
    def stream_reply():
        yield "Bye."
        update_current_trace(thread_id="t", input="Bye", output="Bye.")

    configure_chat()
    record_test_turn("t")
    chunks = stream_reply()
    evaluate_thread("t", "Chat").result(30)
    list(chunks)
    assert flush()
    assert read_scored_turn_counts() == [4]


def test_late_turn_from_another_process_is_included(python):
    other_process = python.start(
        PROGRAM_PRELUDE + "    print(); input(); record_test_turn('t'); assert flush()"
    )
    other_process.stdout.readline()
    configure_chat()
    record_test_turn("t")
    evaluate_thread("t", "Chat").result(30)
    other_process.stdin.write("\n")
    python.finish(other_process)
    wait_until(lambda: read_scored_turn_counts() == [4])


def test_transferred_thread_is_counted_once_in_each_process(python):
    program = """
    from evalr_tracing import evaluate_thread, stats
    record_test_turn("t")
    print(evaluate_thread("t", "Chat").result(30).transferred, stats().transferred, stats().pending)
    """
    assert python(PROGRAM_PRELUDE + program, EVALR_RECORD_ONLY="true").stdout == "True 1 0\n"
    configure_chat()
    assert flush()
    assert (read_scored_turn_counts(), stats().submitted, stats().scored) == ([2], 1, 1)


def test_turns_are_ordered_by_start_time():
    @observe
    def stream_first_turn():
        yield
        update_current_trace(thread_id="t", input="First")

    contents = []

    @metric
    def record_turns(case: ConversationalTestCase):
        contents.extend(each.content for each in case.turns)
        return True

    configure(collections=[MetricCollection("Chat", [record_turns])])
    chunks = stream_first_turn()
    next(chunks)
    record_test_turn("t", "Second", "Third")
    assert flush()
    list(chunks)
    evaluate_thread("t", "Chat").result(timeout=30)
    assert contents == ["First", "Second", "Third"]


def test_input_and_output_of_a_turn_are_masked():
    configure(mask=lambda text: text.replace("Ada", "[name]"))
    record_test_turn("t", "I am Ada, password=hunter2abc9", "Hello, Ada.")
    assert flush()
    [row] = read_table_rows("turns")
    assert [message["content"] for message in json.loads(row["messages"])] == [
        "I am [name], password=[masked: secret]",
        "Hello, [name].",
    ]


def test_later_turn_does_not_trigger_reevaluation():
    configure_chat()
    record_test_turn("t")
    evaluate_thread("t", "Chat").result(30)
    record_test_turn("t")
    assert flush()
    assert read_scored_turn_counts() == [2]


def test_idle_thread_is_evaluated_once_across_processes_and_again_after_a_new_turn(python, sink):
    other_process = python.start(
        """
        from evalr_tracing import MetricCollection, configure, flush, stats
        from tests.support.app import record_test_turn, turn_count
        configure(collections=[MetricCollection("Chat", [turn_count], after_idle=0.2)])
        record_test_turn("t"); flush(); print(); input(); flush(); print(stats().scored)
        """
    )
    other_process.stdout.readline()
    configure_chat(after_idle=0.2)
    wait_until(lambda: read_scored_turn_counts() == [2])
    record_test_turn("t")
    wait_until(lambda: read_scored_turn_counts() == [4])
    other_process.stdin.write("\n")
    other_scored_count = int(python.finish(other_process).stdout)
    assert flush()
    assert stats().scored + other_scored_count == 2


def test_every_turn_is_stored_regardless_of_sample_rate():
    search = observe(lambda: ["A passage."], type="retriever")
    configure_chat(sample_rate=0.1)
    for _ in range(30):
        observe(lambda: (search(), record_test_turn("t")))()
    evaluate_thread("t", "Chat").result(30)
    assert read_scored_turn_counts() == [60]
    assert all("A passage." in row["messages"] for row in read_table_rows("turns"))
    assert len(read_table_rows("traces")) < 20


def test_thread_is_sampled_by_its_id_and_its_collection_rate():
    configure(collections=[MetricCollection("Chat", [turn_count], sample_rate=0.5)])
    thread_ids = [f"t{n}" for n in range(20)]
    for thread_id in thread_ids:
        record_test_turn(thread_id)
        evaluate_thread(thread_id, "Chat")
    assert flush()
    sampled_ids = {
        thread_id for thread_id in thread_ids if split_bucket(thread_id, "evalr-online") < 0.5
    }
    assert {row["subject"] for row in read_table_rows("scores")} == sampled_ids
    assert stats().unsampled == 20 - len(sampled_ids)


@pytest.mark.parametrize("thread_id", [42, "a\0b", "half \ud83d", "x" * 5000, "a:thread"])
def test_thread_id_accepts_any_value(thread_id):
    configure_chat()
    record_test_turn(thread_id)
    assert len(evaluate_thread(thread_id, "Chat").result(30).scores) == 1


def test_thread_score_has_the_tags_of_the_last_turn():
    configure_chat()
    observe(lambda: update_current_trace(thread_id="t", input="Hi", tags=["web"]))()
    evaluate_thread("t", "Chat").result(30)
    assert read_table_rows("scores")[0]["tags"] == '["web"]'
