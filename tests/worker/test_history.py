"""A turn is judged with the stored conversation before it."""

import pytest

from evalr_tracing import (
    MetricCollection,
    Turn,
    configure,
    current_trace_id,
    evaluate_trace,
    flush,
    observe,
    update_current_trace,
)
from evalr_tracing.metrics import AnswerRelevancy
from evalr_tracing.test_case import LLMTestCase
from evalr_tracing.testing import ScriptedJudge
from tests.support.app import read_table_rows

pytestmark = pytest.mark.usefixtures("store")


@pytest.fixture
def judge(store):
    judge = ScriptedJudge()
    configure(judge=judge, collections=[MetricCollection("Answers", [AnswerRelevancy()])])
    return judge


@observe(metric_collection="Answers")
def reply(question, thread_id="chat", **fields):
    update_current_trace(thread_id=thread_id, input=question, output="Done.", **fields)
    return current_trace_id()


def get_history(judge, question):
    assert flush()
    *_, case = (case for case, _ in judge.requests if case.input == question)
    return [(turn.role, turn.content) for turn in case.history or ()]


def test_history_has_only_the_earlier_turns_of_the_same_thread(judge):
    reply("My order is A100.")
    reply("My order is B200.", thread_id="other")
    trace_id = reply("Cancel it.")
    reply("Thanks.")
    expected = [("user", "My order is A100."), ("assistant", "Done.")]
    assert get_history(judge, "My order is A100.") == []
    assert get_history(judge, "Cancel it.") == expected
    judge.requests.clear()
    evaluate_trace(trace_id, "Answers")
    assert get_history(judge, "Cancel it.") == expected


def test_history_is_not_stored_again_with_each_case(judge):
    reply("My order is A100.")
    reply("Cancel it.")
    assert flush()
    assert sum("A100" in row["content"] for row in read_table_rows("cases")) == 1


@pytest.mark.parametrize(("length", "message_count"), [(10, 20), (3000, 6)])
def test_history_is_limited_to_the_latest_messages(judge, length, message_count):
    for number in range(15):
        reply(f"Question {number}. ".ljust(length, "?"))
    reply("Cancel it.")
    history = get_history(judge, "Cancel it.")
    assert len(history) == message_count
    assert history[-2][1].startswith("Question 14.")
    assert sum(len(content) for _, content in history) <= 8000


def test_history_of_the_test_case_wins(judge):
    reply("My order is A100.")
    own = [Turn(role="user", content="My order is C300.")]
    reply("Cancel it.", test_case=LLMTestCase(history=own))
    assert get_history(judge, "Cancel it.") == [("user", "My order is C300.")]
