"""Split a sentence into normalized tokens: words, names, quantities, comparisons and negations."""

import re
from enum import Enum, auto
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from evalr_tracing.judges.rules.faithfulness import numerals
from evalr_tracing.judges.rules.faithfulness.lexicon import COMPARISON_WORDS
from evalr_tracing.judges.rules.faithfulness.quantities import DATE, TIME, Quantity
from evalr_tracing.judges.rules.words import NOT, normalize_word


class TokenKind(Enum):
    WORD = auto()
    CAPITALIZED = auto()  # a name, unless it starts a sentence
    IDENTIFIER = auto()  # letters and digits, such as RX204
    QUANTITY = auto()
    COMPARISON = auto()  # "<", ">" or "~" before a number, or a word such as "before"
    NEGATION = auto()
    SEPARATOR = auto()  # between clauses; its term is empty


class Token(NamedTuple):
    term: str  # the normalized form that is compared
    text: str
    kind: TokenKind
    quantity: Quantity | None = None


TERM_KINDS = (TokenKind.WORD, TokenKind.CAPITALIZED, TokenKind.IDENTIFIER, TokenKind.QUANTITY)
SEPARATOR = Token("", "", TokenKind.SEPARATOR)
CONJUNCTION = Token("", "and", TokenKind.SEPARATOR)
CONDITION = Token("", "if", TokenKind.SEPARATOR)
NEGATION = Token(NOT, "not", TokenKind.NEGATION)

_BOUND_TERMS = {
    phrase: term
    for term, phrases in {
        "<": "within|up to|at most|no more than|less than|fewer than|smaller than|under|below",
        ">": "at least|no less than|no fewer than|more than|greater than|larger than|over|above",
        normalize_word("increase"): "up",
        normalize_word("decrease"): "down",
        "~": "about|around|roughly|approximately|nearly|almost",
    }.items()
    for phrase in phrases.split("|")
}
_TOKENS_BY_PHRASE: dict[str, tuple[Token, ...]] = {
    phrase: tokens
    for tokens, phrases in {
        (): "not only|not just|or not|or without|no matter|one",
        (SEPARATOR,): "but|while|whereas|because|although|which",
        (CONJUNCTION,): "and the|and it|and they|and you|and we",
        (CONDITION,): "if|unless|whether|rather than|instead of",
        (NEGATION,): "without|no longer",
    }.items()
    for phrase in phrases.split("|")
}
_PUNCTUATION = ",;:()—–|"
_LEXEME = re.compile(
    rf"""(?=\S)(?:
        [cdghjkpqvxy][a-z]*+(?=\ [a-z]{{2}})(?<!greater)  # for speed: no phrase starts like this
      | {numerals.NUMERAL_PATTERN}
      | (?:{numerals.join_phrases(_BOUND_TERMS)})\ (?={numerals.NUMBER_START_PATTERN})
      | (?:{numerals.join_phrases(phrase for phrase in _TOKENS_BY_PHRASE if " " in phrase)})\b
      | [Nn]o\.(?=\ \d)
      | [^\W_]++(?:\ ?['’]\ ?t\b)?
      | [{_PUNCTUATION}]
    )""",
    re.VERBOSE,
)
_NUMBER_AND_WORD = re.compile(r"(\d{1,9})([a-z]+)")
_CONTRACTED_NEGATION = re.compile(r"n ?['’] ?t$")
_NEGATIVE_PREFIX = re.compile(
    r"(?:un|non)(?=\w{3,}(?:able|ible|ed)$|safe|paid|necessary)(?!der|it|if)"
    r"|in(?=eligible|valid|active|compatible|correct|complete|sufficient|effective)"
)
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[\d;]*m")


def tokenize(text: str) -> list[Token]:
    """Return the tokens of `text`, without function words."""
    if "\x1b" in text:
        text = _ESCAPE_SEQUENCE.sub("", text)
    lexemes = _LEXEME.findall(numerals.expand_ranges(text))
    return list(chain.from_iterable(map(_parse_lexeme, lexemes)))


def create_quantity_token(quantity: Quantity, text: str) -> Token:
    suffix = quantity.unit if quantity.unit in (TIME, DATE) else ""
    return Token(f"{quantity.value:.15g}{suffix}", text, TokenKind.QUANTITY, quantity)


@lru_cache(maxsize=50_000)
def _parse_lexeme(text: str) -> tuple[Token, ...]:
    folded = text.casefold()
    if folded in _TOKENS_BY_PHRASE:
        return _TOKENS_BY_PHRASE[folded]
    if text in _PUNCTUATION or folded == "no.":
        return (SEPARATOR,)
    if text.endswith(" "):
        return (Token(_BOUND_TERMS[folded.strip()], text.strip(), TokenKind.COMPARISON),)
    if folded in COMPARISON_WORDS:
        return (Token(folded, text, TokenKind.COMPARISON),)
    return _parse_numeral(text) or _parse_word(text)


def _parse_numeral(text: str) -> tuple[Token, ...]:
    if date_and_year := numerals.parse_date(text):
        date, year = date_and_year
        return (
            *_parse_word(numerals.MONTHS[int(date.value) // 100 - 1].lower()),
            create_quantity_token(date, text.rstrip("T")),
            *([create_quantity_token(Quantity(year), str(year))] if year else ()),
        )
    if quantity := numerals.parse_time(text) or numerals.parse_amount(text):
        return (create_quantity_token(quantity, text),)
    if match := _NUMBER_AND_WORD.fullmatch(text):  # an unknown unit, as in "30psi"
        return (*_parse_numeral(match[1]), *_parse_word(match[2]))
    return ()


def _parse_word(text: str) -> tuple[Token, ...]:
    folded = text.casefold()
    if any(map(str.isdigit, text)):
        return (Token(folded, text, TokenKind.IDENTIFIER),)
    prefix = _NEGATIVE_PREFIX.match(folded)
    term = normalize_word(folded[prefix.end() :] if prefix else text)
    if term == NOT or _CONTRACTED_NEGATION.search(folded):
        return (NEGATION,)
    if not term:
        return ()
    if term.isdecimal():  # an ordinal word
        return (create_quantity_token(Quantity(float(term)), text),)
    if prefix:
        return (NEGATION, Token(term, text, TokenKind.WORD), SEPARATOR)
    return (Token(term, text, TokenKind.CAPITALIZED if text[0].isupper() else TokenKind.WORD),)
