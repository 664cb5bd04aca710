"""Synthetic, model-labelled answers as chat models write them: lists, tables, code and asides."""

import json
from pathlib import Path

from evalr_tracing._model.cases import LLMTestCase


def _read_labelled_cases(name):
    return [
        (LLMTestCase(**topic, actual_output=answer), kind == "faithful")
        for topic in json.loads(Path(__file__).with_name(f"{name}_answers.json").read_bytes())
        for kind in ("faithful", "unfaithful")
        for answer in topic[kind]
    ]


FAITHFUL, UNFAITHFUL = (
    [case for case, good in _read_labelled_cases("ordinary") if good is expected]
    for expected in (True, False)
)
# A held-out set. Replace it if a rule is ever tuned on one of its answers.
UNSEEN = _read_labelled_cases("unseen")
