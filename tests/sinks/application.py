"""A small observed application, judged at every level."""

from evalr_tracing import (
    ConversationalTestCase,
    LLMTestCase,
    MetricCollection,
    evaluate_thread,
    metric,
    observe,
    update_current_span,
    update_current_trace,
)


@metric
def polite(case: LLMTestCase) -> bool:
    return "please" in case.actual_output


@metric
def brief(case: LLMTestCase) -> float:
    return 1 - len(case.actual_output) / 100


@metric
def answered(case: ConversationalTestCase) -> bool:
    return case.turns[-1].role == "assistant"


COLLECTIONS = [
    MetricCollection("Generations", [polite]),
    MetricCollection("Answers", [brief]),
    MetricCollection("Conversations", [answered]),
]
REPLY = "Post it back, please now."


@observe(type="retriever")
def retrieve(question):
    return ["Returns are by post."]


@observe(type="tool")
def find_order(question):
    return 17


@observe(type="llm", model="small", metric_collection="Generations")
def generate(question):
    update_current_span(test_case=LLMTestCase(input=question, actual_output=REPLY))
    return REPLY


@observe(type="agent", metric_collection="Answers")
def answer(question, thread_id):
    retrieve(question)
    find_order(question)
    reply = generate(question)
    update_current_trace(thread_id=thread_id, user_id="user-1", input=question, output=reply)
    return reply


def run_conversation(thread_id):
    answer("How do I return it?", thread_id)
    evaluate_thread(thread_id=thread_id, metric_collection="Conversations")
