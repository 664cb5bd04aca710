"""Whether a turn repeats an earlier turn of the same speaker, in any language."""

import re
from collections import Counter, defaultdict
from itertools import chain, pairwise

from evalr_tracing._model.cases import ConversationalTestCase
from evalr_tracing._model.parts import Part
from evalr_tracing._model.questions import Answer
from evalr_tracing.judges.rules.words import (
    NOT,
    extract_terms,
    is_number,
    normalize_word,
    split_words,
)

_MAX_TURNS_PER_TERM = 16  # only a term's latest turns are candidates, which bounds each search
_MAX_CANDIDATES = 4
_MIN_OVERLAP = 0.8  # the fraction of a turn's terms that occur in the earlier turn
_MIN_EARLIER_OVERLAP = 0.7  # the reverse, since asking again for only a part is progress
_NO_REPETITION = Answer(False, 0.9)
_FILLER = frozenset(
    extract_terms("""
    yes yeah yep ok okay sure fine good great perfect right alright thanks thank please
    welcome help assist today got sounds makes sense understood lot go ahead continue next problem
    sorry apologize apologies confusion inconvenience moment glad
    happy course correct works need want know like hi hello bye day nice
    sí vale muchas gracias merci beaucoup oui ja vielen dank danke grazie obrigado""")
)
_REPETITION_COMPLAINT = re.compile(
    r"\b(?:i(?:['’]ve| have)? (?:already|just) (?:told you|said|asked|explained)|i told you"
    r"|i keep (?:telling|asking|saying)|for the (?:second|third|fourth|last) time[,:]"
    r"|(?:as|like) i (?:already )?said|how many times (?:do|must) i)([^.!?\n]{0,200})",
    re.IGNORECASE,
)
_REPEAT_REQUEST = re.compile(
    r"\b(?:repeat(?! yourself)|remind me|(?:say|send|tell me|show me)(?: \w+){0,3} again"
    r"|one more time)\b",
    re.IGNORECASE,
)
_CONFIRMATION = re.compile(
    r"(?i)\W*(?:yes|yeah|yep|sure|ok|okay|correct|confirm|go ahead|sí|oui|ja)\b"
)
_CONFIRMATION_REQUEST = re.compile(r"(?i)\b(?:confirm|proceed)\b")
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")  # Thai, Japanese, Chinese


class _SpeakerHistory:
    """An inverted index of one speaker's turns."""

    def __init__(self) -> None:
        self._terms_by_turn: dict[int, frozenset[str]] = {}
        self._turns_by_term: defaultdict[str, list[int]] = defaultdict(list)
        self._first_turn_by_key: dict[str | frozenset[str], int] = {}

    def add_turn(self, number: int, text: str, terms: frozenset[str]) -> None:
        self._terms_by_turn[number] = terms
        self._first_turn_by_key.setdefault(terms, number)
        self._first_turn_by_key.setdefault(text, number)
        for term in terms:
            self._turns_by_term[term].append(number)

    def has_used(self, term: str) -> bool:
        return term in self._turns_by_term

    def find_exact_match(self, text_or_terms: str | frozenset[str]) -> Answer | None:
        number = self._first_turn_by_key.get(text_or_terms)
        return Answer(True, 0.95, f"Turn {number} says the same.") if number else None

    def find_similar(self, terms: frozenset[str], key_terms: set[str]) -> Answer | None:
        """Find an earlier turn that has most of `terms`, and all of `key_terms`."""
        recent = (
            self._turns_by_term.get(term, ())[-_MAX_TURNS_PER_TERM:] for term in sorted(terms)
        )
        for number, _ in Counter(chain.from_iterable(recent)).most_common(_MAX_CANDIDATES):
            earlier = self._terms_by_turn[number]
            shared = len(terms & earlier)
            is_similar = shared >= max(
                _MIN_OVERLAP * len(terms), _MIN_EARLIER_OVERLAP * len(earlier), 3
            )
            if is_similar and key_terms <= earlier and NOT not in terms ^ earlier:
                return Answer(True, 0.8, f"Turn {number} says much the same.")
        return None


def judge_turns(case: ConversationalTestCase, turns: list[Part]) -> list[Answer]:
    speakers: defaultdict[str, _SpeakerHistory] = defaultdict(_SpeakerHistory)
    answers, previous_text, previous_terms = [], "", frozenset[str]()
    seen_calls: set[str] = set()
    for number, turn in enumerate(case.turns, 1):
        speaker, tokens = speakers[turn.role], _tokenize(turn.content)
        terms = frozenset(map(normalize_word, tokens)) - _FILLER - {""}
        calls = {repr((c.name, c.output)) for c in turn.tools_called or () if not c.error}
        # Confirming a proposal, and reporting that it was done, both restate its details.
        user_text = turn.content if turn.role == "user" else previous_text
        is_progress = not calls <= seen_calls or _CONFIRMATION.match(user_text)
        is_requested = _REPEAT_REQUEST.search(previous_text) or (
            _CONFIRMATION.match(turn.content) and _CONFIRMATION_REQUEST.search(previous_text)
        )
        answer = None
        if len(tokens) > 2 and terms - {NOT} and not is_requested:
            answer = speaker.find_exact_match(turn.content if is_progress else terms)
            if not answer and not is_progress:
                # A term taken from the other speaker's last turn makes this a reply to that turn.
                key_terms = _extract_entities(turn.content) | (terms & previous_terms)
                answer = speaker.find_similar(terms, key_terms)
        if not answer and turn.role == "user" and _has_complaint(turn.content, speaker):
            answer = Answer(True, 0.85, "The user has had to say it again.")
        answers.append(answer or _NO_REPETITION)
        speaker.add_turn(number, turn.content, terms)
        seen_calls |= calls
        previous_text, previous_terms = turn.content, terms
    return [answers[turn.number - 1] for turn in turns]


def _tokenize(text: str) -> list[str]:
    """Words, or pairs of characters in a script that puts no spaces between words."""
    unspaced = _UNSPACED.findall(text)
    pairs = list(map("".join, pairwise(unspaced))) if len(unspaced) > 6 else []
    return split_words(_UNSPACED.sub(" ", text)) + pairs


def _extract_entities(text: str) -> set[str]:
    """Numbers and names: the same form of words with another of these is about something new."""
    names = re.findall(r"(?<=[a-z,] )[A-Z][a-z]+", text)
    return {*filter(is_number, extract_terms(text)), *map(normalize_word, names)} - _FILLER - {""}


def _has_complaint(text: str, user: _SpeakerHistory) -> bool:
    if not (match := _REPETITION_COMPLAINT.search(text)):
        return False
    restated = extract_terms(match[1])
    return sum(map(user.has_used, restated)) * 2 >= len(restated)
