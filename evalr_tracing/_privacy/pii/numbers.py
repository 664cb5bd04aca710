"""Cards, bank accounts, phones and national ids, checked by python-stdnum and phonenumbers."""

import re
from collections.abc import Callable, Container, Iterator
from functools import partial

lazy import phonenumbers

from evalr_tracing._privacy.pii.identifier import (
    HEURISTIC_CONFIDENCE,
    VALIDATED_CONFIDENCE,
    Identifier,
    get_prefix,
    has_reference_label,
    normalize_value,
)
lazy from evalr_tracing._privacy.pii.validators import VALIDATORS

type Classifier = Callable[[str, str, bool], tuple[str, float] | None]

# Digits in groups, as people write a card or a phone number. A line may break between groups.
_GROUPED = re.compile(
    r"""(?=[+(\d]) (?:(?<![0-9A-Za-z_$€£/]) | (?<=card[_/]) | (?<=cards/))
        (?<!\d[.-]) (?<![A-Za-z]-) (?!(?<=\d,)\d{3}\s)
        \+?\(?\d (?:\)?(?:\s{1,2}|[.\-‑–])?\(?\d){6,18}
        # It is not part of a longer id, but an expiry date may follow.
        (?![0-9A-WYZa-wyz_%] | [-.:]\d | /(?!\d\d/\d\d)\d | -[A-Za-z]+\d | -[a-fA-F]{4,}\b)
    """,
    re.VERBOSE,
)
_GAP = re.compile(r"\s+")
_NEXT_NUMBER = re.compile(
    r"""\s(?=[+(]|\S{8}\d) | \n(?=\d{2,5}[ .-]\d)
      # A card may follow a short number or a year, but does not start inside a row of numbers.
      | (?:(?<!\d{4})|(?<=\b20[23]\d))\s(?=\d{4}\ \d{4})""",
    re.VERBOSE,
)
_DATE_OR_AMOUNT = re.compile(
    r"(?:19|20)\d\d([-.])\d\d?\1\d\d?(?!\d)|\d\d?([-.])\d\d?\2(?:19|20)\d\d(?!\d)"
    r"|(?:19|20)\d\d[-– ](?:19|20)\d\d$|\d+\.\d+$|[1-9]\d{0,2}(?:[ .]\d{3})*[ .]000$"
)
# One number in ten passes the Luhn check, so a card also needs a label, or a major issuer's prefix
# and length, or any issuer's prefix and the groups of a card.
_MAJOR_ISSUER = re.compile(
    r"(?:4\d|5[1-5]|2[2-7]|35|6[45])\d{14}|6011\d{12}|62\d{14,17}|3[47]\d{13}|3[068]\d{12}"
)
_ANY_ISSUER = re.compile(r"4\d{12}(?:\d{3}){0,2}|(?:5[0-8]|2[2-7]|6\d|35)\d{14,17}|3\d{13,14}")
_CARD_GROUPS = re.compile(r"\d{4}(?:(?:\D+\d{4}){2,3}\D+\d{1,4}|\D+\d{6}\D+\d{4,5})")
_UNIX_TIME = re.compile(r"1[5-9]\d{11}(?:\d{3}){0,2}")
_CARD_WORDS = re.compile(r"(?<!dis)card|visa|amex|maestro|\bcc\b|karte|carte|tarjeta|cartão")
_PHONE_WORDS = re.compile(
    r"phone|\b(?:t[eé]l|call|mobile?|cell|fax|dial|text|sms|whats ?app|ring|reach|contact|messag"
    r"|(?:my|his|her|their|your) number)"
)
_DIRECT_LABEL = re.compile(r"(?:\b(?:is|at|on|to|me|number|no|call|dial|text|tel)|phone|[:=])\W*$")
_SSN_WORDS = re.compile(r"\bssn|social security|\bsocial(?: is)?\W*$")
_TRUNK_REGIONS = ("GB", "FR", "AU", "DE")  # where national numbers start with 0

_MIN_IBAN_LENGTH = 15
_IBAN = re.compile(r"(?a)\b[A-Za-z]{2}\d\d(?:(?:\s{1,2}|-)?[A-Za-z0-9]){11,30}\b")
# Formats rare enough that a valid checksum suffices. The keys are python-stdnum modules.
_ID_PATTERNS = {
    "br.cpf": r"\d{3}\.\d{3}\.\d{3}-\d\d",
    "ch.ssn": r"756\.\d{4}\.\d{4}\.\d\d",
    "cn.ric": r"[1-8]\d{5}(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d{4}[\dX]",
    "es.dni": r"\d{8}-?[A-Z]",
    "es.nie": r"[XYZ]-?\d{7}-?[A-Z]",
    "fi.hetu": r"\d{6}[-A]\d{3}[\dA-Y]",
    "fr.nir": r"[12] \d\d \d\d \d[\dAB] \d{3} \d{3} \d\d",
    "in_.pan": r"[A-Z]{3}P[A-Z]\d{4}[A-Z]",
    "it.codicefiscale": r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]",
    "kr.rrn": r"\d{6}-\d{7}",
    "mx.curp": r"[A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z\d]\d",
    "se.personnummer": r"(?:19\d|20[01]|[013-9])\d{5}-\d{4}",  # not 20270107-1430, a timestamp
}
_FORMATTED_ID = re.compile(rf"(?a)\b(?:{'|'.join(_ID_PATTERNS.values())})\b")
# One bare number in ten passes these checksums, so they also need a label.
_ID_LABELS = {
    "au.tfn": r"\btfn|tax file",
    "br.cpf": r"\bcpf",
    "ca.sin": r"\bsin\b|social insurance",
    "de.idnr": r"steuer|\bid ?nr",
    "fr.nir": r"\bnir\b|sécurité sociale",
    "gb.nhs": r"\bnhs",
    "in_.aadhaar": r"aadhaa?r",
    "nl.bsn": r"\bbsn|burgerservice",
    "no.fodselsnummer": r"fødselsn",
    "pl.pesel": r"pesel",
    "se.personnummer": r"personnummer",
    "tr.tckimlik": r"kimlik",
}
_ANY_ID_LABEL = re.compile("|".join(_ID_LABELS.values()))
# These have no checksum, so only a label distinguishes them from other codes.
_DOCUMENT = re.compile(
    r"""\b(?:(?P<licence>driv(?:er['’]?s?|ing)\ licen[cs]e)|(?P<passport>passport)
      | (?P<account>(?:bank|checking|savings)\ account)|national\ (?:id|identity|insurance)|nino)
    (?:\W{1,3}(?:number|no|id|card|is|was|on\ file)){0,4}\W{1,6}
    (?P<value>[a-z]{2}(?:\ \d\d){3}\ [a-d]|(?=(?:[a-z-]{0,6}\d){5})[a-z\d][a-z\d-]{4,24})\b""",
    re.IGNORECASE | re.VERBOSE,
)
_DOCUMENT_KINDS = {
    "licence": "driving licence number",
    "passport": "passport number",
    "account": "bank account number",
}


def find_validated_numbers(text: str, known_values: Container[str] = ()) -> Iterator[Identifier]:
    """Find IBANs, national ids and cards. One of `known_values` needs no label."""
    yield from _find_ibans(text)
    yield from _find_formatted_ids(text, known_values)
    yield from _find_grouped_numbers(text, partial(_classify_validated_number, known_values))


def find_phone_numbers(text: str) -> Iterator[Identifier]:
    return _find_grouped_numbers(text, _classify_phone_number)


def _find_grouped_numbers(text: str, classify: Classifier) -> Iterator[Identifier]:
    position = 0
    while run := _GROUPED.search(text, position):
        prefix = get_prefix(text, run.start())
        # An expiry date, or the next number of a list, may be at the end of the run.
        for number_text in _iter_leading_groups(run[0]):
            if classification := classify(number_text, prefix, number_text == run[0]):
                position = run.start() + len(number_text)
                yield Identifier(run.start(), position, *classification)
                break
        else:
            restart = _NEXT_NUMBER.search(text, run.start(), run.end() + 10)
            position = min(restart.end(), run.end()) if restart else run.end()


def _iter_leading_groups(run: str) -> Iterator[str]:
    """Yield `run`, then `run` without its last group, and so on."""
    yield run
    for gap in reversed([*_GAP.finditer(run)]):
        yield run[: gap.start()]


def _find_ibans(text: str) -> Iterator[Identifier]:
    position = 0
    while match := _IBAN.search(text, position):
        position = match.start() + 4
        for candidate in _iter_leading_groups(match[0]):  # words may follow it
            value = normalize_value(candidate)
            if len(value) >= _MIN_IBAN_LENGTH and VALIDATORS["iban"](value):
                position = match.start() + len(candidate)
                yield Identifier(match.start(), position, "IBAN", VALIDATED_CONFIDENCE)
                break


def _find_formatted_ids(text: str, known_values: Container[str]) -> Iterator[Identifier]:
    for match in _FORMATTED_ID.finditer(text):
        standards = (
            name for name, pattern in _ID_PATTERNS.items() if re.fullmatch(pattern, match[0])
        )
        if normalize_value(match[0]) in known_values or (
            not has_reference_label(get_prefix(text, match.start()))
            and any(VALIDATORS[name](match[0]) for name in standards)
        ):
            yield Identifier(*match.span(), "national ID number", VALIDATED_CONFIDENCE)


def find_document_numbers(text: str) -> Iterator[Identifier]:
    for match in _DOCUMENT.finditer(text):
        if not _DATE_OR_AMOUNT.match(match["value"]):
            kind = next(
                (k for group, k in _DOCUMENT_KINDS.items() if match[group]), "national ID number"
            )
            yield Identifier(*match.span("value"), kind, HEURISTIC_CONFIDENCE)


def _classify_validated_number(
    known_values: Container[str], number_text: str, prefix: str, _is_whole_run: bool
) -> tuple[str, float] | None:
    if len(number_text) < 8 or _DATE_OR_AMOUNT.match(number_text):
        return None
    digits = normalize_value(number_text)
    if digits in known_values:
        kind = "known number"
    elif _is_card(number_text, digits, prefix):
        kind = "card number"
    elif _is_ssn(number_text, digits, prefix):
        kind = "social security number"
    elif any(VALIDATORS[name](digits) for name in _find_labelled_standards(prefix)):
        kind = "national ID number"
    else:
        return None
    is_reference = kind != "known number" and has_reference_label(prefix)
    return None if is_reference else (kind, VALIDATED_CONFIDENCE)


def _classify_phone_number(
    number_text: str, prefix: str, is_whole_run: bool
) -> tuple[str, float] | None:
    digits = normalize_value(number_text)
    if len(digits) < 7 or _DATE_OR_AMOUNT.match(number_text) or has_reference_label(prefix):
        return None
    is_labelled = (
        is_whole_run
        and _PHONE_WORDS.search(prefix)
        and (number_text != digits or _DIRECT_LABEL.search(prefix))
    )
    confidence = _get_phone_confidence(number_text, digits, is_labelled=bool(is_labelled))
    return ("phone number", confidence) if confidence else None


def _find_labelled_standards(prefix: str) -> list[str]:
    if not prefix.islower() or not _ANY_ID_LABEL.search(prefix):  # a table has no words at all
        return []
    return [name for name, words in _ID_LABELS.items() if re.search(words, prefix)]


def _is_card(number_text: str, digits: str, prefix: str) -> bool:
    if len(digits) < 12 or _UNIX_TIME.fullmatch(number_text):
        return False
    if _CARD_GROUPS.fullmatch(number_text):
        has_issuer = _ANY_ISSUER.fullmatch(digits)
    else:  # a line break may be where two content blocks were joined
        is_unspaced = (
            _CARD_GROUPS.fullmatch(line := number_text.replace("\n", "")) or line.isdigit()
        )
        has_issuer = _MAJOR_ISSUER.fullmatch(digits) if is_unspaced else None
    return bool(has_issuer or _CARD_WORDS.search(prefix)) and VALIDATORS["luhn"](digits)


def _is_ssn(number_text: str, digits: str, prefix: str) -> bool:
    if len(digits) != 9:
        return False
    if _SSN_WORDS.search(prefix):
        return int(digits) > 0
    return bool(re.fullmatch(r"\d{3}(\D)\d\d\1\d{4}", number_text)) and VALIDATORS["us.ssn"](digits)


def _get_phone_confidence(number_text: str, digits: str, *, is_labelled: bool) -> float | None:
    """A bare run of digits is a phone number only if it is labelled as one."""
    regions: tuple[str, ...] = ("US",)
    if number_text.startswith("0") and not number_text.isdigit():
        regions = _TRUNK_REGIONS
    is_nanp = re.fullmatch(r"(?:1\W{1,2}|\()?\d{3}\W{1,2}\d{3}\W\d{4}", number_text)
    if len(digits) > 15 or not (
        is_labelled or is_nanp or number_text[0] == "+" or len(regions) > 1
    ):
        return None
    for region in regions:
        try:
            number = phonenumbers.parse(" ".join(number_text.split()), region)
        except phonenumbers.NumberParseException:
            continue
        if phonenumbers.number_type(number) == phonenumbers.PhoneNumberType.TOLL_FREE:
            return None  # a company's public line
        if phonenumbers.is_valid_number(number):
            return VALIDATED_CONFIDENCE
        if (is_nanp or number_text[0] == "+") and phonenumbers.is_possible_number(number):
            return HEURISTIC_CONFIDENCE
    return HEURISTIC_CONFIDENCE if is_labelled else None
