"""What a judge receives, whichever way a case arrives."""

import base64
import json
import random
from unicodedata import normalize

from evalr_tracing import MetricCollection, observe, update_current_span
from evalr_tracing.metrics import ExactMatch, Faithfulness
from evalr_tracing.testing import ScriptedJudge, capture_scores
from tests.support.app import read_table_rows

IMAGE = "data:image/png;base64," + base64.b64encode(random.Random(0).randbytes(600)).decode()


def judge_case(metric, judge=None, **fields):
    @observe(metric_collection="One")
    def reply():
        update_current_span(input="Where?", **fields)

    collections = [MetricCollection("One", [metric])]
    with capture_scores(collections=collections, judge=judge, store=".evalr/evalr.db") as scores:
        reply()
    return scores[0]


def test_decomposed_accents_equal_composed_ones():
    text = "Crème brûlée."
    assert judge_case(ExactMatch(), output=normalize("NFD", text), expected_output=text).passed


def test_fault_offsets_apply_to_the_stored_text_with_decomposed_accents():
    output = normalize("NFD", "The crème brûlée is ready. It is free.")
    judge = ScriptedJudge(fail_on=["free"])
    [fault] = judge_case(Faithfulness(), judge, output=output, retrieval_context=["Ready."]).faults
    stored = json.loads(read_table_rows("cases")[0]["content"])["actual_output"]
    assert stored[fault.start : fault.end] == "It is free."


def test_a_reason_says_that_media_was_omitted():
    judge = ScriptedJudge()
    score = judge_case(Faithfulness(), judge, output="Here.", retrieval_context=[f"Map: {IMAGE}"])
    assert score.reason.endswith("Judged without 1 media part.")
    assert IMAGE[30:90] not in repr(judge.requests)
