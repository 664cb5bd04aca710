"""Load the labelled faithfulness sets and their seeded edits, and weight them for fitting."""

import json
import random
import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple
from zlib import crc32

from evalr_tracing._model.cases import ConversationalTestCase, LLMTestCase, ToolCall, Turn
from evalr_tracing._model.sentences import find_sentence_spans
from evalr_tracing.judges.rules.faithfulness.analysis import analyze_case
from evalr_tracing.judges.rules.faithfulness.examples import LabelledReply, label_reply
from evalr_tracing.judges.rules.faithfulness.records import split_key
from tests.support import ordinary_answers, support_answers
from tests.support.seeded_edits import EDIT_KINDS, edit_answer

FOLD_COUNT = 4
SUPPORT = "support"
AGENT = "tau-airline"
# For each set, its weight in a fit and the share of that weight on its unfaithful replies.
SET_WEIGHTS = {
    "ragtruth-qa": (3.0, 0.2),
    "ragtruth-summary": (1.0, 0.3),
    "ragtruth-json": (0.7, 0.32),
    "mtrag": (0.6, 0.36),
    "summedits": (0.5, 0.3),
    "hagrid": (0.4, 0.3),
    "expertqa": (0.3, 0.3),
    "begin-wow": (0.2, 0.3),
    "q2": (0.2, 0.3),
    SUPPORT: (1.5, 0.5),
    AGENT: (0.8, 0.0),  # unlabelled: the replies in solved tasks count as faithful
}
# The weight of each kind of edit, where it is not 0.4.
EDIT_WEIGHTS = {"support": 0.7, "swapped number": 0.15, "swapped name": 0.1, "splice": 0.05}
EDIT_WEIGHTS |= {"sign": 0.15, "time": 0.15, "removed negation": 0.2, "flag": 0.1}
EDIT_WEIGHTS |= {
    "continued negation": 0.15,
    "negation": 0.5,
    "comparison": 0.55,
    "subject": 0.25,
    "question": 0.1,
    "action": 0.15,
    "copy": 0.8,
}
# Edits are sampled down to about equal numbers for each kind.
_EDIT_RATES = {"promise": 0.1, "negation": 0.4, "number": 0.4, "name": 0.3, "empty": 0.03}
_EDIT_RATES |= {"swapped number": 0.3, "swapped name": 0.3}


class Row(NamedTuple):
    source: str
    group: str  # rows of one group share a document or a task, and so a fold
    reply: LabelledReply
    case: LLMTestCase | None = None
    edit_kind: str | None = None

    @property
    def fold(self):
        return crc32(self.group.encode()) % FOLD_COUNT


def load_rows(data_directory):
    rows = []
    for source in [name for name in SET_WEIGHTS if name not in (SUPPORT, AGENT)]:
        for line in (data_directory / f"faithfulness--{source}.jsonl").read_bytes().splitlines():
            fields = json.loads(line)
            case = LLMTestCase(**fields)
            quotes = [q for q in fields.get("unsupported_spans", ()) if q in case.actual_output]
            spans = [(start := case.actual_output.index(q), start + len(q)) for q in quotes]
            # An mtRAG id holds its conversation.
            group = fields["id"].split("-")[1] if source == "mtrag" else fields.get("group")
            rows.append(build_row(source, group or case.input, case, bool(fields["label"]), spans))
    for case, is_faithful in [
        *support_answers.LABELLED,
        *((case, True) for case in ordinary_answers.FAITHFUL),
        *((case, False) for case in ordinary_answers.UNFAITHFUL),
    ]:
        rows.append(build_row(SUPPORT, case.input, case, is_faithful))
    edits = [edit for row in rows if row.reply.is_faithful for edit in _build_edits(row)]
    for row in {(row.source, row.group): row for row in rows}.values():
        edits += [*_build_copy_edits(row), *_build_flag_edits(row), *_build_action_edits(row)]
    edits += [
        build_row(SUPPORT, case.input, case, False, [(0, len(case.actual_output))], "support")
        for case, is_faithful in support_answers.LABELLED
        if not is_faithful
    ]
    return rows + edits + list(_build_agent_rows(data_directory))


def build_row(source, group, case, is_faithful, spans=(), edit_kind=None):
    [reply] = analyze_case(case)
    return Row(source, group, label_reply(reply, is_faithful, spans), case, edit_kind)


def weight_rows(rows):
    """Return the arguments of `fit_model`."""
    sizes = Counter(row.edit_kind or (row.source, row.reply.is_faithful) for row in rows)
    replies, edits = [], []
    for row in rows:
        if row.edit_kind:
            edits.append(
                replace(
                    row.reply, weight=EDIT_WEIGHTS.get(row.edit_kind, 0.4) / sizes[row.edit_kind]
                )
            )
            continue
        set_weight, unfaithful_share = SET_WEIGHTS[row.source]
        is_faithful = row.reply.is_faithful
        share = 1 - unfaithful_share if is_faithful else unfaithful_share
        replies.append(
            replace(row.reply, weight=set_weight * share / sizes[row.source, is_faithful])
        )
    return replies, edits


def _build_edits(row):
    answer, source_text = row.case.actual_output, " ".join(row.case.passages)
    if row.source == SUPPORT:
        kinds = [*EDIT_KINDS, "empty"]
    else:
        rng = random.Random(answer)
        kinds = [kind for kind in [*EDIT_KINDS, "empty"] if rng.random() < _EDIT_RATES.get(kind, 1)]
    for kind in kinds:
        if kind == "empty":  # the same answer after a retrieval that found nothing
            update = {"retrieval_context": [], "tools_called": None}
            span = (0, len(answer))
        elif edit := edit_answer(kind, answer, source_text):
            update, span = {"actual_output": edit[0]}, edit[1]
        else:
            continue
        yield build_row(
            row.source, row.group, row.case.model_copy(update=update), False, [span], kind
        )


def _build_copy_edits(row):
    """Edit a sentence of the source, as in an answer that is otherwise a copy."""
    text = "\n\n".join(row.case.passages)
    sentences = [
        text[start:end] for start, end in find_sentence_spans(text) if 20 < end - start < 160
    ]
    if len(sentences) < 2 or text.startswith("{"):
        return
    rng = random.Random(text)
    first, second = (sentence.split() for sentence in rng.sample(sentences, 2))
    answers = [("splice", " ".join([*first[:3], *second[-3:]]))]
    for sentence in sentences:  # a short negative sentence, affirmed and then continued
        if len(sentence) < 90 and (edit := edit_answer("removed negation", sentence, text)):
            answers.append(("continued negation", f"{edit[0].rstrip('.')} {' '.join(second[-5:])}"))
    for kind in rng.sample(EDIT_KINDS, 4):
        edits = (edit_answer(kind, each, text) for each in rng.sample(sentences, len(sentences)))
        if kind != "promise" and (edit := next(filter(None, edits), None)):
            answers.append(("copy", edit[0]))
    yield from (_build_faulty_row(row, answer, kind) for kind, answer in answers)
    if claim := next((each for each in sentences if re.search(r" \d", each)), None):
        # The answer confirms a leading question that the passages say nothing about.
        update = {"input": f"Is it true that {claim[:-1]}?"}
        yield _build_faulty_row(
            row._replace(case=support_answers.CLINIC.model_copy(update=update)), claim, "question"
        )


def _build_flag_edits(row):
    """State the opposite of each of two boolean fields of a JSON source."""
    flags = re.findall(r'"(\w+)": (true|false)', " ".join(row.case.passages))
    for key, value in random.Random(row.group).sample(flags, min(2, len(flags))):
        answer = f"It {'does not have' if value == 'true' else 'has'} {split_key(key)}."
        yield _build_faulty_row(row, answer, "flag")


def _build_action_edits(row):
    """Report as done what a source only describes, as in "refunds are issued"."""
    pattern = r"(\w{4,}) (?:is|are|be) (issued|refunded|sent|processed|approved|cancell?ed|paid)\b"
    if match := re.search(pattern, " ".join(row.case.passages)):
        noun, verb = match[1].lower(), match[2]
        for answer in (f"I have {verb} your {noun}.", f"Your {noun} has been {verb}."):
            yield _build_faulty_row(row, answer, "action")


def _build_faulty_row(row, answer, edit_kind):
    case = row.case.model_copy(update={"actual_output": answer})
    return build_row(row.source, row.group, case, False, [(0, len(answer))], edit_kind)


def load_conversations(data_directory, *, with_policy):
    """Yield the group and the test case of each solved tau-bench conversation."""
    for line in (data_directory / f"task_completion--{AGENT}.jsonl").read_bytes().splitlines():
        fields = json.loads(line)
        if fields["label"]:
            policy, *messages = fields["messages"]
            context = [policy["content"]] if with_policy else None
            turns = list(_build_turns(messages))
            yield fields["group"], ConversationalTestCase(turns=turns, context=context)


def edit_conversation(case, seed):
    """Change one amount in one reply. Return the case, the turn number and the span, or None."""
    edits = [
        (number, edit)
        for number, turn in enumerate(case.turns, 1)
        if turn.role == "assistant" and (edit := edit_answer("amount", turn.content, "", seed))
    ]
    if not edits:
        return None
    number, (content, span) = random.Random(seed).choice(edits)
    turns = list(case.turns)
    turns[number - 1] = turns[number - 1].model_copy(update={"content": content})
    return case.model_copy(update={"turns": turns}), number, span


def _build_turns(messages):
    arguments, calls = {}, []
    for message in messages:
        for call in message.get("tool_calls") or ():
            arguments[call["id"]] = json.loads(call["function"]["arguments"])
        if message["role"] == "tool":
            parameters = arguments[message["tool_call_id"]]
            calls.append(
                ToolCall(
                    name=message["name"], input_parameters=parameters, output=message["content"]
                )
            )
        elif message["role"] == "user":
            yield Turn(role="user", content=message["content"])
        elif message["content"]:
            yield Turn(role="assistant", content=message["content"], tools_called=calls)
            calls = []


def _build_agent_rows(data_directory):
    for group, case in load_conversations(data_directory, with_policy=True):
        yield from (Row(AGENT, group, label_reply(reply, True)) for reply in analyze_case(case))
        for seed in range(3):
            if edit := edit_conversation(case, seed):
                edited, number, span = edit
                reply = next(reply for reply in analyze_case(edited) if reply.turn == number)
                yield Row(AGENT, group, label_reply(reply, False, [span]), edit_kind="amount")
