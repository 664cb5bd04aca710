"""Turn the probabilities of a reply's claims into the judge's answers and their reasons."""

from collections.abc import Sequence

from evalr_tracing._model.cases import Case, LLMTestCase
from evalr_tracing._model.errors import HandOff
from evalr_tracing._model.parts import Part
from evalr_tracing._model.questions import ClaimAnswer
from evalr_tracing._privacy.pii import redact_text
from evalr_tracing.judges.rules import language
from evalr_tracing.judges.rules.faithfulness.analysis import (
    ReplyAnalysis,
    SentenceAnalysis,
    analyze_case,
)
from evalr_tracing.judges.rules.faithfulness.model import FaithfulnessModel, load_default_model
from evalr_tracing.judges.rules.faithfulness.plain_errors import Finding, merge_features

_CODE_CONFIDENCE = 0.5  # code is not read, so `Fallback` sends it to the next judge
_MIN_INVENTED_SHARE = 0.6  # of a clause; fewer new words may be a paraphrase, and are not named
_MAX_QUOTED_WORDS = 4
_MAX_WORD_LENGTH = 40


def judge_sentences(
    case: Case, sentences: list[Part], model: FaithfulnessModel | None = None
) -> list[ClaimAnswer | HandOff]:
    """Answer whether the evidence in `case` supports each of `sentences`."""
    model = model or load_default_model()
    replies = list(analyze_case(case))
    reply_count = sum(bool(reply.claims) for reply in replies)
    answers_by_turn = {
        reply.turn: build_answers(
            reply, [model.predict_claim(each.features, reply_count) for each in reply.claims], model
        )
        for reply in replies
    }
    foreign_turns = find_foreign_turns(case)
    return [
        language.build_handoff("faithfulness")
        if sentence.turn in foreign_turns
        else answers_by_turn[sentence.turn][sentence.start]
        for sentence in sentences
    ]


def find_foreign_turns(case: Case) -> set[int | None]:
    """Return the replies whose text or passages are not English. A single output is turn None."""
    replies: dict[int | None, tuple[str, list[str]]] = (
        {None: (case.actual_output or "", case.passages)}
        if isinstance(case, LLMTestCase)
        else {n: (t.content, t.passages) for n, t in enumerate(case.turns, 1) if t.role != "user"}
    )
    return {
        turn
        for turn, (text, passages) in replies.items()
        if language.is_foreign(text) or language.is_mostly_foreign(passages)
    }


def build_answers(
    reply: ReplyAnalysis, probabilities: Sequence[float], model: FaithfulnessModel
) -> dict[int, ClaimAnswer]:
    """Return the answer for each sentence, by its start offset.

    `probabilities` has one item for each of `reply.claims`. If their combination is below 0.5 and
    no single one is, the least probable claim is the fault.
    """
    combine = model.pooling.combine_probabilities
    reply_probability = combine(probabilities) if probabilities else model.no_claim_probability
    answers = {
        sentence.start: ClaimAnswer(
            True,
            _CODE_CONFIDENCE if sentence.claim.is_code else model.no_claim_probability,
            reply_probability=reply_probability,
        )
        for sentence in reply.sentences
    }
    lowest = min(probabilities, default=None)
    for sentence, raw_probability in zip(reply.claims, probabilities, strict=True):
        probability = combine([raw_probability])
        is_fault = probability < 0.5 or (reply_probability < 0.5 and raw_probability == lowest)
        answers[sentence.start] = ClaimAnswer(
            not is_fault,
            max(0.5, 1 - probability) if is_fault else probability,
            _describe_fault(reply, sentence, model) if is_fault else None,
            reply_probability=reply_probability,
        )
    return answers


def _describe_fault(
    reply: ReplyAnalysis, sentence: SentenceAnalysis, model: FaithfulnessModel
) -> str:
    message, words = _find_cause(sentence, model)
    # Quoting one digit group of a card number would bypass the redaction of the reason.
    redacted = redact_text(reply.text[sentence.start : sentence.end]) if words else ""
    quotes = [f'"{word[:_MAX_WORD_LENGTH]}"' for word in dict.fromkeys(words) if word in redacted]
    return f"{message}: {', '.join(quotes[:_MAX_QUOTED_WORDS])}." if quotes else f"{message}."


def _find_cause(sentence: SentenceAnalysis, model: FaithfulnessModel) -> tuple[str, list[str]]:
    """Return what is wrong with a faulty sentence, and the words that are the fault, if any."""

    def predict_alone(finding: Finding) -> float:
        return model.predict_plain_error(sentence.features | merge_features([finding]))

    alignment = sentence.alignment
    assert alignment is not None
    if model.predict_plain_error(sentence.features) > 0.5:
        finding = max(sentence.findings, key=predict_alone)
        # A number or name that the nearest statement has is not the fault if an opposite word is.
        opposites = [each for each in sentence.findings if each.features.get("opposite_dominance")]
        if opposites and all(word in alignment.nearest[0].text for word in finding.words):
            finding = max(opposites, key=predict_alone)
        return finding.message, finding.words
    for clause in alignment.clauses:
        new_words = [alignment.tokens[i].text for i in clause if i in alignment.new_indexes]
        if len(new_words) >= _MIN_INVENTED_SHARE * (len(clause) + 1):
            return "No source says this", new_words
    return "No source says this", []
