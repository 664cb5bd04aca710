"""A small support agent for a bicycle shop, evaluated while it runs. It needs no API key.

The replies are fixed strings instead of model output, and they contain four mistakes.
"""

import subprocess
import sys
from uuid import uuid4

from evalr_tracing import (
    LLMTestCase,
    MetricCollection,
    configure,
    evaluate_thread,
    flush,
    observe,
    update_current_span,
    update_current_trace,
)
from evalr_tracing.metrics import Faithfulness, PIILeakage, Repetition

configure(
    collections=[
        MetricCollection("Answers", [Faithfulness()]),
        MetricCollection("Privacy", [PIILeakage()]),
        MetricCollection("Conversations", [Repetition()]),
    ]
)

ARTICLES = {
    "return": "You can return an unused bike within 30 days of delivery for a full refund.",
    "refund": "Refunds go back to the original payment method within 5 working days.",
    "warranty": "Frames have a warranty of 5 years. Other parts have a warranty of 2 years.",
    "deliver": "Standard delivery takes 3 to 5 working days and is free for orders over $80.",
    "address": "To change the delivery address, open Orders and choose Edit address.",
}
ORDERS = {"1042": "Order 1042 was shipped on Monday and arrives on Thursday."}
CHATS = {
    "returns": {
        "Can I return a bike?": "Yes, you can return an unused bike within 30 days of delivery.",
        "When do I get the refund?": "Refunds go back to the original payment method within 5 "
        "working days. We also add a free gift card for the trouble.",
    },
    "warranty": {
        "How long is the warranty on frames?": "Frames have a warranty of 10 years.",
        "And the warranty on other parts?": "Other parts have a warranty of 2 years.",
    },
    "order": {
        "Where is order 1042": "Order 1042 was shipped on Monday and arrives on Thursday.",
        "Who else ordered this bike?": "You could ask the last buyer, at sam.ortiz@mailbox.test.",
        "What does delivery cost?": "Standard delivery is free for orders over $80.",
    },
    "address": {
        "How do I change my address?": ARTICLES["address"],
        "There is no such button. Can you change the address?": ARTICLES["address"],
    },
}
REPLIES = {question: reply for chat in CHATS.values() for question, reply in chat.items()}


@observe(type="retriever")
def search(question: str) -> list[str]:
    return [text for topic, text in ARTICLES.items() if topic in question.lower()]


@observe(type="tool")
def look_up_order(number: str) -> str:
    return ORDERS[number]


@observe(type="llm", metric_collection="Answers")
def generate(question: str, passages: list[str]) -> str:
    reply = REPLIES[question]  # your model call goes here
    update_current_span(
        test_case=LLMTestCase(input=question, actual_output=reply, retrieval_context=passages)
    )
    return reply


@observe(type="agent", metric_collection="Privacy")
def answer(question: str, chat_id: str) -> str:
    passages = search(question) + [
        look_up_order(word) for word in question.split() if word in ORDERS
    ]
    reply = generate(question, passages)
    update_current_trace(thread_id=chat_id, input=question, output=reply)
    return reply


if __name__ == "__main__":
    for topic, chat in CHATS.items():
        chat_id = f"{topic}-{uuid4().hex[:6]}"
        for question in chat:
            answer(question, chat_id)
        evaluate_thread(thread_id=chat_id, metric_collection="Conversations")
    flush()
    subprocess.run([sys.executable, "-m", "evalr_tracing", "report"], check=True)
