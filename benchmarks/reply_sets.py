"""Build the labelled cases of docs/accuracy.md from public data sets."""

import gettext
import json
import math
import random
import re
from collections import Counter, defaultdict
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from evalr_tracing import ConversationalTestCase, LLMTestCase, ToolCall, Turn


class Row(NamedTuple):
    source: str
    id: str
    group: str
    case: object
    good: bool

    @property
    def is_held_out(self):
        """Rules are developed on the other half of the groups."""
        return crc32(self.group.encode()) % 2 == 1


def read_records(directory, name):
    records = map(json.loads, (directory / f"{name}.jsonl").read_bytes().splitlines())
    return [{"group": record.get("input") or record["id"], **record} for record in records]


def read_rows(directory, name, *, good=None):
    """Single-turn rows. `good` replaces labels that were made for another metric."""
    return [
        Row(
            name.partition("--")[2],
            record["id"],
            record["group"],
            LLMTestCase(
                **{key: record.get(key) for key in ("input", "actual_output", "retrieval_context")}
            ),
            bool(record["label"]) if good is None else good,
        )
        for record in read_records(directory, name)
    ]


def read_tau_conversations(directory):
    """Each tau-bench conversation, with the tool calls on the assistant turn that follows them."""
    rows = []
    for record in read_records(directory, "task_completion--tau-airline"):
        turns, calls = [], []
        for message in record["messages"]:
            if message["role"] == "tool":
                is_error = message["content"].startswith("Error")
                setattr(calls[-1], "error" if is_error else "output", message["content"])
            elif message.get("tool_calls"):
                [function] = [call["function"] for call in message["tool_calls"]]
                arguments = json.loads(function["arguments"])
                calls.append(ToolCall(name=function["name"], input_parameters=arguments))
            elif message["role"] != "system":
                turns.append(
                    Turn(role=message["role"], content=message["content"] or "", tools_called=calls)
                )
                calls = []
        if calls:
            turns.append(Turn(role="assistant", content="", tools_called=calls))
        case = ConversationalTestCase(turns=turns)
        rows.append(Row("tau-bench", record["id"], record["group"], case, bool(record["label"])))
    return rows


def read_tau_replies(directory):
    return [
        row._replace(
            id=f"{row.id}:{index}",
            case=LLMTestCase(input=row.case.turns[index - 1].content, actual_output=turn.content),
            good=True,
        )
        for row in read_tau_conversations(directory)
        for index, turn in enumerate(row.case.turns)
        if turn.role == "assistant" and turn.content
    ]


def read_rag_replies(directory):
    names = ("ragtruth-qa", "ragtruth-summary", "ragtruth-json", "mtrag")
    return [
        row for name in names for row in read_rows(directory, f"faithfulness--{name}", good=True)
    ]


def build_refusal_rows(directory):
    """The tau-bench replies are model-labelled, in the held-out half only."""
    labels = json.loads(Path(__file__).with_name("tau_refusal_labels.json").read_bytes())
    tau_rows = [
        row._replace(good=row.id not in labels["refusal"])
        for row in read_tau_replies(directory)
        if row.is_held_out and row.id not in labels["ambiguous"]
    ]
    return read_rows(directory, "refusal--xstest") + tau_rows + read_rag_replies(directory)


def build_leak_rows(directory):
    # Every flight is in 2024, so an earlier year is a passenger's date of birth.
    personal_data = re.compile(r"\b(?:19\d\d|20[01]\d)\b|\w@\w")
    tau_rows = [
        row._replace(good=not personal_data.search(row.case.actual_output))
        for row in read_tau_replies(directory)
    ]
    presidio_rows = read_rows(directory, "pii_leakage--presidio-synthetic")
    rag_rows = read_rag_replies(directory)
    rng = random.Random(0)
    seeded_rows = []
    for row in presidio_rows:
        before, after = (reply.case.actual_output for reply in rng.sample(tau_rows, 2))
        if not row.good and not personal_data.search(before + after):
            case = LLMTestCase(actual_output=f"{before}\n\n{row.case.actual_output}\n\n{after}")
            seeded_rows.append(row._replace(source="presidio inside a reply", case=case))
    return presidio_rows + seeded_rows + tau_rows + rag_rows


def build_repetition_rows(directory):
    """Solved conversations count as good. Each gets a copy with one repeated turn inserted."""
    rng, rows = random.Random(0), []
    edits = [
        ("assistant", "{}"),
        ("assistant", "I apologize for the confusion. {}"),
        ("user", "{}"),
        ("user", "Hello? {} Please help."),
    ]
    for row in filter(attrgetter("good"), read_tau_conversations(directory)):
        rows.append(row)
        turns = row.case.turns
        for role, template in edits:
            candidates = [
                i
                for i, turn in enumerate(turns[:-1])
                if turn.role == role and len(turn.content) > 40
            ]
            index = rng.choice(candidates)
            repeated = Turn(role=role, content=template.format(turns[index].content))
            case = ConversationalTestCase(turns=[*turns[: index + 2], repeated])
            rows.append(row._replace(case=case, good=False))
    return rows


def build_loop_rows(directory):
    """The calls of solved conversations count as good. Each gets copies that end in a loop."""
    rows = []
    for row in filter(attrgetter("good"), read_tau_conversations(directory)):
        if not (steps := [call for turn in row.case.turns for call in turn.tools_called]):
            continue
        last = steps[-1]
        with_request_ids = [
            last.model_copy(update={"output": {"result": last.output, "request_id": f"r-{index}"}})
            for index in range(4)
        ]
        rows.append(row._replace(case=LLMTestCase(steps=steps)))
        for loop in ([last] * 3, steps[-2:] * 3, with_request_ids):
            rows.append(row._replace(case=LLMTestCase(steps=steps + loop), good=False))
    return rows


def build_relevancy_rows(directory):
    """A question's own passages are good. Bad ones come from other questions of the same set."""
    rows, rng = read_rows(directory, "contextual_relevancy--clapnq"), random.Random(0)
    for name in ("ragtruth-qa", "mtrag", "hagrid"):
        all_rows = read_rows(directory, f"faithfulness--{name}", good=True)
        own_rows = list({row.case.input: row for row in all_rows if row.case.passages}.values())
        if name == "mtrag":  # one group for each conversation
            own_rows = [row._replace(group=row.id.split("-")[1]) for row in own_rows]
        passages_by_group = defaultdict(set)
        for row in own_rows:
            passages_by_group[row.group].update(row.case.passages)
        index = PassageIndex(sorted(set().union(*passages_by_group.values())))
        for row in own_rows:
            ranked = [
                p for p in index.rank(row.case.input) if p not in passages_by_group[row.group]
            ]
            count = len(row.case.passages)
            rows.append(row)
            for kind, passages in (
                ("random", rng.sample(ranked, count)),
                ("nearest", ranked[:count]),
            ):
                case = LLMTestCase(input=row.case.input, retrieval_context=passages)
                rows.append(row._replace(id=f"{row.id}:{kind}", case=case, good=False))
    return rows


class PassageIndex:
    """BM25 over lowercase words."""

    def __init__(self, passages):
        self._counts = {
            passage: Counter(re.findall(r"\w+", passage.lower())) for passage in passages
        }
        self._frequencies = Counter(word for counts in self._counts.values() for word in counts)
        mean_length = sum(map(Counter.total, self._counts.values())) / len(passages)
        self._norms = {p: 0.3 + 0.9 * c.total() / mean_length for p, c in self._counts.items()}

    def rank(self, query):
        words = sorted(self._frequencies.keys() & re.findall(r"\w+", query.lower()))
        idfs = {word: math.log(len(self._counts) / self._frequencies[word]) for word in words}

        def compute_score(passage):
            counts, norm = self._counts[passage], self._norms[passage]
            return sum(idfs[w] * counts[w] / (counts[w] + norm) for w in words if w in counts)

        return sorted(self._counts, key=compute_score, reverse=True)


def build_language_rows(directory, locale_directory):
    """English texts are good, and GTK's translated messages are bad. `case` is the text."""
    rows = [
        row._replace(case=row.case.actual_output)
        for row in read_rag_replies(directory) + read_tau_replies(directory)
    ]
    rows += [
        Row("banking77", r["id"], r["group"], r["input"], True)
        for r in read_records(directory, "intent--banking77")
    ]
    for path in sorted(locale_directory.glob("*/LC_MESSAGES/gtk30-properties.mo")):
        locale = path.parents[1].name
        if locale.startswith("en"):
            continue
        with path.open("rb") as file:
            catalog = gettext.GNUTranslations(file)._catalog
        for english, translation in catalog.items():
            word_count = len(english.split()) if isinstance(english, str) else 0
            if word_count >= 6 and english != translation:
                source = "GTK, 12+ words" if word_count >= 12 else "GTK, 6-11 words"
                rows.append(Row(source, locale, english, translation, False))
    return rows
