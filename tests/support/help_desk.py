"""A retrieval agent behind FastAPI. While the file `regression` exists, it gives wrong numbers."""

import asyncio
import os
import re
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import StreamingResponse

from evalr_tracing import (
    Alert,
    Budget,
    LLMTestCase,
    MetricCollection,
    configure,
    current_trace_id,
    evaluate_thread,
    metric,
    observe,
    record_feedback,
    update_current_span,
    update_current_trace,
)
from evalr_tracing.metrics import Faithfulness, TurnFaithfulness

PASSAGES = {
    "refund": "Refunds reach your card within 5 working days.",
    "headphones": "Opened headphones can be returned within 14 days.",
    "warranty": "Laptops have a warranty of 2 years.",
}


@metric
def is_brief(case):
    return len(case.actual_output) <= MAX_REPLY_LENGTH


configure(
    collections=[
        MetricCollection("Answers", [Faithfulness()]),
        MetricCollection("Conversations", [TurnFaithfulness()]),
        MetricCollection("Style", [is_brief]),
    ],
    budget=Budget(max_evaluations=1000),
    alerts=[Alert("faithfulness", min_pass_rate=0.9, notify=os.environ["WEBHOOK"])],
)
app = FastAPI()
MAX_REPLY_LENGTH = 200  # after `configure`, so `rejudge` has to import the whole module


@observe(type="retriever")
async def search_passages(question):
    return [passage for word, passage in PASSAGES.items() if word in question]


@observe(type="llm", model="scripted")
async def generate_reply(passages):
    text = " ".join(passages)
    for word in (re.sub(r"\d+", "90", text) if Path("regression").exists() else text).split():
        await asyncio.sleep(0)
        yield f"{word} "


@observe(type="agent", metric_collection="Answers")
async def answer_question(question, chat, user):
    yield f"{current_trace_id()}\n"
    passages, reply = await search_passages(question), ""
    async for word in generate_reply(passages):
        reply += word
        yield word
    case = LLMTestCase(input=question, actual_output=reply, retrieval_context=passages)
    update_current_span(test_case=case)
    update_current_trace(input=question, output=reply, thread_id=chat, user_id=user, tags=["web"])


@app.post("/ask")
async def handle_question(question: str, chat: str, user: str):
    return StreamingResponse(answer_question(question, chat, user))


@app.post("/close")
async def close_chat(chat: str):
    evaluate_thread(chat, "Conversations")


@app.post("/rate")
async def rate_answer(trace: str, helpful: bool, comment: str):
    record_feedback("helpful", helpful, trace_id=trace, comment=comment)
