"""Whether a sentence contains a personal identifier or a secret."""

import re
from bisect import bisect_left, bisect_right

from evalr_tracing._model.cases import Case, ConversationalTestCase
from evalr_tracing._model.parts import Part
from evalr_tracing._model.questions import Answer
from evalr_tracing._privacy.numbering import NUMBERED_MARKER
from evalr_tracing._privacy.pii import find_identifiers
from evalr_tracing._privacy.pii.identifier import VALIDATED_CONFIDENCE, Identifier
from evalr_tracing._privacy.replacements import mask_secret_patterns
from evalr_tracing._privacy.secrets import MARKER_START

_CLEAN = Answer(False, 0.95)
_CONTACT_KINDS = ("street address", "phone number", "email address")
_CONTEXT_LENGTH = 200
_PLACE = r"""(?:(?:store|shop|office|showroom|warehouse|restaurant|caf[eé]|bar|hotel|clinic|museum
    | school|venue|establishment)s?|business|branch(?:es)?|pharmacy|library|headquarters)"""
# Only connecting words may follow the owner, so that "the store called Ann at ..." does not match.
_PUBLIC_OWNER = re.compile(
    rf"""\b(?:(?:our|the|nearest|local)\ (?:\w+\ ){{0,2}}(?:{_PLACE}|team|desk|\w*line)(?:['’]s)?
      | our | (?:call|contact|reach|e-?mail|text|visit|find|write\ to)\ us
      | customer\ (?:service|support|care) | for\ example | e\.g)
    (?:\W{{1,4}}(?:is|are|at|on|by|via|located|can\ be\ reached|directly
      | phone|e-?mail|number|address)){{0,5}}\W{{0,6}}$""",
    re.IGNORECASE | re.VERBOSE,
)
_LOCATED_AT = re.compile(r"\b(?:located|situated|headquartered) (?:at|on)\b")
_PLACE_NOUN = re.compile(rf"\b{_PLACE}\b", re.IGNORECASE | re.VERBOSE)
_PERSONAL_WORD = re.compile(r"(?i)\b(?:s?he|his|her|my|your?|home|house|residence|apartment)\b")


def judge_sentences(case: Case, sentences: list[Part]) -> list[Answer]:
    # An identifier may span a line break or a period, so whole texts are searched.
    texts = {(part.field, part.turn): _get_source_text(case, part) for part in sentences}
    identifiers = {source: _find_personal_identifiers(text) for source, text in texts.items()}
    return [_judge_sentence(part, identifiers[part.field, part.turn]) for part in sentences]


def _find_personal_identifiers(text: str) -> list[Identifier]:
    return [match for match in find_identifiers(text) if not _is_public_contact(text, match)]


def _is_public_contact(text: str, identifier: Identifier) -> bool:
    """Whether the text attributes `identifier` to an organization, or gives it as an example."""
    if identifier.kind not in _CONTACT_KINDS:
        return False
    prefix = text[max(0, identifier.start - _CONTEXT_LENGTH) : identifier.start]
    if _PUBLIC_OWNER.search(prefix):
        return True
    # As in "Luna, located at 12 Elm Street, is a cafe". The match may include "located at".
    phrase = prefix[-20:] + text[identifier.start : identifier.end]
    if identifier.kind != "street address" or not _LOCATED_AT.search(phrase):
        return False
    context = prefix + text[identifier.start : identifier.end + _CONTEXT_LENGTH]
    return bool(_PLACE_NOUN.search(context)) and not _PERSONAL_WORD.search(prefix)


def _get_source_text(case: Case, part: Part) -> str:
    if isinstance(case, ConversationalTestCase) and part.turn:
        return case.turns[part.turn - 1].content
    return str(getattr(case, part.field))


def _judge_sentence(sentence: Part, identifiers: list[Identifier]) -> Answer:
    first = bisect_right(identifiers, sentence.start, key=lambda match: match.end)
    last = bisect_left(
        identifiers, sentence.start + len(sentence.text), key=lambda match: match.start
    )
    kinds = {match.kind: match.confidence for match in identifiers[first:last]}
    if MARKER_START in mask_secret_patterns(NUMBERED_MARKER.sub("", sentence.text)):
        kinds["secret"] = VALIDATED_CONFIDENCE
    if not kinds:
        return _CLEAN
    return Answer(True, max(kinds.values()), f"It holds: {', '.join(kinds)}.")
