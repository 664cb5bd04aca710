"""Write the current format's fixture: python -m tests.store.formats.write_store

Run it once for each new format. Never rewrite the file of a format that was released.
"""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import evalr_tracing as evalr
from evalr_tracing._store.schema import REVISION
from evalr_tracing.metrics import Faithfulness, Repetition
from tests.support.app import STORE, is_polite, record_test_trace

COLLECTIONS = [
    evalr.MetricCollection("Answers", [Faithfulness()]),
    evalr.MetricCollection("Chat", [Repetition()]),
    evalr.MetricCollection("Later", [is_polite]),
    evalr.MetricCollection("Never", [is_polite], sample_rate=0),
]
# From format 0002, these are stored with each kind of reference to a shared text.
LONG_MESSAGES = [
    {"role": "user", "content": f"Line {number}.\n" * number * 9} for number in range(40)
]


@evalr.observe(type="retriever")
def search(question):
    return ["Frames have a warranty of 5 years."]


@evalr.observe(type="llm")
def call_model(messages):
    return "Done."


@evalr.observe(type="agent", metric_collection="Answers")
def agent(question, reply):
    evalr.update_current_span(input=question, output=reply, retrieval_context=search(question))
    evalr.update_current_trace(
        thread_id="chat", user_id="u1", tags=["web"], input=question, output=reply
    )
    return evalr.current_trace_id()


def record_traffic():
    evalr.configure(
        collections=COLLECTIONS,
        budget=evalr.Budget(max_evaluations=100),
        alerts=[evalr.Alert("faithfulness", notify=print)],
        release="1.0",
    )
    agent("How long is the warranty?", "Frames have a warranty of 5 years.")
    trace_id = agent("Are you sure? 本当に？", "No. Frames have a warranty of 10 years.")
    evalr.evaluate_thread("chat", "Chat")
    call_model(LONG_MESSAGES)
    record_test_trace("Unknown")
    record_test_trace("Never")
    assert evalr.flush()
    evalr.record_feedback("helpful", False, trace_id=trace_id, comment="Wrong number.")
    assert evalr.flush()
    evalr.configure(collections=COLLECTIONS, record_only=True)
    record_test_trace("Later")
    assert evalr.flush()


if __name__ == "__main__":
    target = Path(__file__).with_name(f"format_{REVISION}.db").absolute()
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        record_traffic()
        with closing(sqlite3.connect(STORE, isolation_level=None)) as db:
            db.execute("VACUUM INTO ?", [str(target)])
        with closing(sqlite3.connect(target, isolation_level=None)) as db:
            db.execute("DELETE FROM evalr_workers")  # it names this machine
            db.execute("VACUUM")
