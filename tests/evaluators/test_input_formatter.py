"""`InputFormatter` keeps an input within its token budget."""

import asyncio
import random

import pytest
from pydantic import BaseModel, Field

from evalr_tracing import InputFormatter
from evalr_tracing.decision import DecisionEvaluator
from tests.support.helpfulness import Helpfulness


class Ticket(BaseModel):
    subject: str = Field(description="What it is about")
    messages: list[str | dict]


def count_words(text):
    return len(text.split())


def test_input_within_budget_is_rendered_in_full():
    ticket = Ticket(subject="Refund\n## messages", messages=["When?", {"days": 5}])
    assert InputFormatter()(ticket) == (
        '## subject: What it is about\nRefund\n\\## messages\n\n## messages\nWhen?\n{"days":5}'
    )


def test_long_list_keeps_its_first_and_latest_items():
    ticket = Ticket(subject="Refund", messages=[f"m{index}" for index in range(100)])
    assert InputFormatter(8, count_words).fields(ticket) == {
        "subject": "Refund",
        "messages": "m0\n[96 items omitted]\nm97\nm98\nm99",
    }


def test_long_text_loses_its_middle_after_masking():
    key = "sk-proj-Ab3dEf6hIj9kLm2nOp5qRs8tUv1wXy4zAb3dEf6h"
    ticket = Ticket(subject=f"Use {key} {'and so on ' * 100}to the end", messages=[])
    subject = InputFormatter(51, len).fields(ticket)["subject"]
    assert subject == "Use [masked: key] a [shortened] nd so on to the end"


def test_output_never_exceeds_budget():
    rng = random.Random(0)
    for _ in range(100):
        subject, *messages = ("é word " * rng.randrange(40) for _ in range(rng.randrange(1, 9)))
        ticket = Ticket(subject=subject, messages=messages)
        formatter = InputFormatter(rng.randrange(1, 300))
        assert formatter.count_tokens(formatter(ticket)) <= formatter.max_tokens
        texts = formatter.fields(ticket).values()
        assert sum(map(formatter.count_tokens, texts)) <= formatter.max_tokens


def test_decision_evaluator_sends_formatted_input(jev):
    evaluator = DecisionEvaluator(Helpfulness, inputs=Ticket, formatter=InputFormatter(100))
    asyncio.run(evaluator.evaluate(Ticket(subject="word " * 100_000, messages=[])))
    assert "[shortened]" in str(jev.requests[0].body)


def test_invalid_budget_is_rejected():
    with pytest.raises(ValueError, match="max_tokens must be a positive integer, not 0"):
        InputFormatter(0)
