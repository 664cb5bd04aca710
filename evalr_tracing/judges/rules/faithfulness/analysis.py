"""Read a case in order, and compare each sentence with the evidence that precedes it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from evalr_tracing._model.cases import Case, ConversationalTestCase, LLMTestCase, ToolCall
from evalr_tracing._model.parts import Part, split_field, split_turn
from evalr_tracing.judges.rules.faithfulness.alignment import Alignment
from evalr_tracing.judges.rules.faithfulness.arithmetic import Operands
from evalr_tracing.judges.rules.faithfulness.claims import Claim, extract_claims
from evalr_tracing.judges.rules.faithfulness.evidence import Evidence
from evalr_tracing.judges.rules.faithfulness.plain_errors import (
    Finding,
    find_plain_errors,
    merge_features,
)
from evalr_tracing.judges.rules.faithfulness.tokens import tokenize
from evalr_tracing.judges.rules.faithfulness.wording import add_reply_features, measure_wording


@dataclass(frozen=True, slots=True)
class SentenceAnalysis:
    """One sentence. If it makes no claim, it has no `alignment` and no `features`."""

    start: int  # offsets in the reply; `start` equals `Part.start`
    end: int
    claim: Claim
    alignment: Alignment | None = None
    findings: list[Finding] = field(default_factory=list)
    features: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ReplyAnalysis:
    """The output of a single-turn case, or one assistant turn of a conversation."""

    turn: int | None  # equals `Part.turn`
    text: str
    sentences: list[SentenceAnalysis]
    evidence: Evidence  # shared by a conversation: it grows when `analyze_case` resumes

    @property
    def claims(self) -> list[SentenceAnalysis]:
        """The sentences that make a claim."""
        return [sentence for sentence in self.sentences if sentence.features]


def analyze_case(case: Case) -> Iterator[ReplyAnalysis]:
    """Yield the analysis of each reply in `case`."""
    analyzer = _Analyzer()
    if isinstance(case, LLMTestCase):
        yield analyzer.analyze_output(case)
    else:
        yield from analyzer.analyze_turns(case)


class _Analyzer:
    def __init__(self) -> None:
        self._evidence = Evidence()
        self._operands = Operands()

    def analyze_output(self, case: LLMTestCase) -> ReplyAnalysis:
        self._evidence.expects_sources = True
        for turn in case.history or ():
            self._add_sources(turn.passages, turn.tools_called or ())
            if turn.role == "user":
                self._add_user_message(turn.content)
            else:  # an earlier reply sets the topic, but repeating a claim does not prove it
                self._evidence.add_topic(turn.content)
        calls = case.tools_called or []
        self._add_sources(case.passages, [*calls, *(s for s in case.steps or () if s not in calls)])
        self._add_user_message(case.input or "")
        return self._analyze_reply(
            None, case.actual_output or "", split_field(case, "actual_output")
        )

    def analyze_turns(self, case: ConversationalTestCase) -> Iterator[ReplyAnalysis]:
        self._add_sources(filter(None, [case.chatbot_role, *(case.context or ())]), ())
        for part, turn in zip(split_field(case, "turns"), case.turns, strict=True):
            self._add_sources(turn.passages, turn.tools_called or ())
            if turn.role == "user":
                self._add_user_message(turn.content)
            else:
                yield self._analyze_reply(part.turn, turn.content, split_turn(part))

    def _add_sources(self, passages: Iterable[str], calls: Iterable[ToolCall]) -> None:
        for passage in passages:
            self._evidence.add_passage(passage)
        for call in calls:
            self._evidence.add_tool_call(call)

    def _add_user_message(self, text: str) -> None:
        self._evidence.add_user_message(text)
        for token in tokenize(text):
            if token.quantity:
                self._operands.add_quantity(token.quantity)

    def _analyze_reply(self, turn: int | None, text: str, parts: list[Part]) -> ReplyAnalysis:
        spans = [(part.start, part.start + len(part.text)) for part in parts]
        sentences = [
            self._analyze_sentence(*span, claim)
            for span, claim in zip(spans, extract_claims(text, spans), strict=True)
        ]
        reply = ReplyAnalysis(turn, text, sentences, self._evidence)
        add_reply_features([sentence.features for sentence in reply.claims])
        return reply

    def _analyze_sentence(self, start: int, end: int, claim: Claim) -> SentenceAnalysis:
        if claim.quoted_amounts and self._evidence.has_records:
            claim = Claim(claim.quoted_amounts)  # an agent asks to confirm what a tool returned
        if not claim.clauses:
            return SentenceAnalysis(start, end, claim)
        alignment = Alignment(claim, self._evidence, self._operands)
        findings = find_plain_errors(alignment)
        features = measure_wording(alignment) | merge_features(findings)
        return SentenceAnalysis(start, end, claim, alignment, findings, features)
