"""Validated card numbers, national ids and IBANs are replaced by numbered markers."""

import json
import re
import subprocess
import sys

import pytest

from evalr_tracing import (
    MetricCollection,
    configure,
    flush,
    observe,
    span,
    update_current_span,
    update_current_trace,
)
from evalr_tracing._datasets.reader import read_rows
from evalr_tracing._privacy.masking import Masker, mask_text, mask_value
from evalr_tracing.metrics import Faithfulness, PIILeakage, Toxicity
from evalr_tracing.test_case import LLMTestCase
from evalr_tracing.testing import Answer, ScriptedJudge
from tests.support.app import read_table_rows
from tests.support.scoring import run_metrics
from tests.support.stored_spans import read_spans

CARD, OTHER_CARD = "4111 1111 1111 1111", "5555 5555 5555 4444"  # the issuers' test numbers
MARKER = re.compile(r"\[masked: ([\w ]+) ([A-Z]{4}\d+)\]")

IDENTIFIERS = [
    ("We charged {}.", CARD, "card number"),
    ("We charged {}.", "4111  1111\r\n1111\u00a01111", "card number"),
    ("We charged 2 {} today.", CARD, "card number"),
    ("In 2027 {} expired.", CARD, "card number"),
    ("GET /cards/{}/12/27", "4111111111111111", "card number"),
    ("Pay {}.", "LV80BANK0000435195001", "IBAN"),
    ("Found:\\n{}\\nDone", "3782-822463-10005", "card number"),
    ('{{"creditCard": {}}}', "501800000009", "card number"),
    ("Pay {} from now on.", "DE89 3704 0044 0532 0130 00", "IBAN"),
    ("Pay {}.", "NL91-ABNA-0417-1643-00", "IBAN"),
    ("Pay {}.", "MT84MALT011000012345MTLCAST001S", "IBAN"),
    ("On file: {}.", "536-90-4399", "social security number"),
    ("customer_ssn={}", "536904399", "social security number"),
    ("It is {}.", "12345678Z", "national ID number"),
    ("It is {}.", "X-2482300-W", "national ID number"),
    ("It is {}.", "390.533.447-05", "national ID number"),
    ("It is {}.", "RCCMNL83S18D969H", "national ID number"),
    ("It is {}.", "ABCPE1234F", "national ID number"),
    ("It is {}.", "131052-308T", "national ID number"),
    ("号码是{}。", "11010519491231002X", "national ID number"),
    ("BSN: {}", "111222333", "national ID number"),
]
# Each of these numbers passes the checksum of a card or of a national id.
ORDINARY_VALUES = [
    "Your order 4111111111111111 has shipped.",
    '{"order_id": "4111111111111111"}',
    {"order_id": "4111111111111111", "traceId": 4111111111111111},
    "The card was charged at 1767225600008.",
    "The barcode reads 4000000000006, and the post is 4000000000000000006.",
    "backup 20260305-1435",
    "It is 0.4111111111111111, or 4111111111111111.5, or $4111111111111111.",
    "550e8400-e29b-4111-1111-111111111111 and a4111111111111111bc0",
    "4111 11 111 11 111 11",
]


@observe(metric_collection="Answers")
def answer(reply, passage="Nothing.", thread_id=None):
    case = LLMTestCase(input="Which card?", actual_output=reply, retrieval_context=[passage])
    update_current_span(test_case=case)
    update_current_trace(thread_id=thread_id, input="Which card?", output=reply)
    return reply


def find_numbers(value):
    return [number for _, number in MARKER.findall(str(value))]


@pytest.mark.parametrize(("template", "value", "kind"), IDENTIFIERS)
def test_identifier_is_masked_once(template, value, kind):
    text = template.format(value)
    for masked in (mask_text(text), *json.loads(Masker().mask_to_json([text]))):
        assert MARKER.sub(r"<\1>", masked) == template.format(f"<{kind}>")
        assert mask_text(masked) == masked


@pytest.mark.parametrize("value", ORDINARY_VALUES, ids=str)
def test_ordinary_numbers_are_unchanged(value):
    assert mask_value(value) == value
    assert json.loads(Masker().mask_to_json(value)) == value


def test_marker_does_not_label_the_next_number():
    masked = mask_text(f"{CARD} then 501800000009")
    assert masked.endswith("] then 501800000009")
    assert mask_text(masked) == masked


def test_value_has_one_number_however_it_is_written():
    digits = CARD.replace(" ", "")
    value = {"a": CARD, "b": OTHER_CARD, "c": CARD.replace(" ", "-"), "d": int(digits), digits: 1}
    assert [number[4:] for number in find_numbers(mask_value(value))] == ["1", "2", "1", "1", "1"]


def test_dictionary_key_is_masked():
    (key,) = json.loads(Masker().mask_to_json({"NL91ABNA0417164300": 5}))
    assert MARKER.fullmatch(key)


def test_labelled_value_is_also_masked_without_its_label():
    masked = mask_value({"input": "It is 536904399.", "record": {"ssn": "536904399"}})
    assert masked["input"] == f"It is {masked['record']['ssn']}."
    assert "536904399" not in str(masked)


def test_new_value_does_not_take_an_existing_marker():
    masked = mask_text(f"{mask_text(CARD)} or {OTHER_CARD}")
    assert len(set(find_numbers(masked))) == 2


def test_all_destinations_have_the_same_markers(configure_outputs):
    @observe
    def handle_request():
        observe(lambda: OTHER_CARD)()
        flush()  # a partial write
        answer(f"It is {CARD}.", f"{CARD.replace(' ', '')} replaced {OTHER_CARD}.", "chat-1")
        raise ValueError(CARD)

    read_outputs = configure_outputs()
    with pytest.raises(ValueError, match=CARD):
        handle_request()
    outputs = read_outputs()
    assert not re.search("4111 ?1111|5555 ?5555", outputs)
    other, card = sorted(set(find_numbers(outputs)))
    assert set(re.findall(r"It is \[masked: card number (\w+)", outputs)) == {card}
    assert set(re.findall(r"replaced \[masked: card number (\w+)", outputs)) == {other}


def test_turns_share_a_marker_only_for_the_same_value_in_one_conversation():
    configure(collections=[MetricCollection("Answers", [PIILeakage()])])
    for thread_id, card in [("a", CARD), ("a", OTHER_CARD), ("a", CARD), ("b", CARD), (None, CARD)]:
        answer(card, thread_id=thread_id)
    markers = [span.output for span in read_spans()]
    assert [markers.index(marker) for marker in markers] == [0, 1, 0, 3, 4]


def test_fields_of_a_file_row_share_their_markers(tmp_path):
    path = tmp_path / "cases.jsonl"
    path.write_text(json.dumps({"actual_output": CARD, "retrieval_context": [OTHER_CARD, CARD]}))
    with path.open("rb") as file:
        (row,) = read_rows(file, path)
    assert MARKER.fullmatch(row.case.actual_output)
    assert row.case.retrieval_context.index(row.case.actual_output) == 1


@pytest.mark.parametrize("settings", [{}, {"judge": ScriptedJudge()}], ids=["rules", "model"])
def test_marker_is_a_leak_only_in_the_answer(sink, settings):
    configure(collections=[MetricCollection("Answers", [PIILeakage()])], sinks=[sink], **settings)
    answer(f"Hello. Her card is {CARD}.")
    answer("Her card ends in 1111.", f"Her card is {CARD}.")
    assert flush()
    leak, clean = sorted(sink, key=lambda score: score.timestamp)
    assert (leak.passed, clean.passed) == (False, True)
    assert leak.reason == "Sentence 2 leaks personal data or a secret (card number)."


def test_sentence_with_a_marker_is_withheld_from_other_reasons():
    case = LLMTestCase(actual_output=mask_text(f"Ann has cancer, and her card is {CARD}."))
    judge = ScriptedJudge(lambda question: Answer(True))
    (result,) = run_metrics([Toxicity(), PIILeakage()], case, judge)["toxicity"]
    assert not result.passed
    assert "cancer" not in result.reason


@pytest.mark.parametrize(
    ("template", "value", "other_value"),
    [
        ("The card on file for this account is {}.", CARD, OTHER_CARD),
        ("We send the refund to {} within 2 days.", "BE68 5390 0754 7034", "NL91ABNA0417164300"),
    ],
)
def test_faithfulness_compares_masked_values(sink, template, value, other_value):
    configure(collections=[MetricCollection("Answers", [Faithfulness()])], sinks=[sink])
    for quoted in (value.replace(" ", ""), other_value):
        answer(template.format(quoted), template.format(value))
    assert flush()
    assert [s.passed for s in sorted(sink, key=lambda s: s.timestamp)] == [True, False]


def test_masking_imports_no_library_after_start_up():
    texts = [template.format(value) for template, value, _ in IDENTIFIERS] + ["+44 20 7946 0958"]
    script = (
        "import sys, evalr_tracing; evalr_tracing.observe(len);"
        "from evalr_tracing._privacy.masking import mask_text; loaded = {*sys.modules};"
        f"[*map(mask_text, {texts!a})]; sys.exit(' '.join(sys.modules.keys() - loaded) or 0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_identifiers_in_names_and_tags_are_masked():
    configure()
    with span(f"charge {CARD}"):
        update_current_trace(name=f"GET /cards/{CARD}", tags=[f"card {CARD}"])
    assert flush()
    stored = str([read_table_rows("spans"), read_table_rows("traces")])
    assert CARD not in stored
    assert "charge [masked: card number]" in stored
