"""Tokenize text into terms: stems of content words, and numbers in canonical form."""

import re
import unicodedata
from functools import lru_cache


def build_word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


NOT = "not"
_NEGATIONS = build_word_set(
    "not no never cannot none neither nor nothing nobody without unable non"
)
FUNCTION_WORDS = build_word_set("""
    a about above across actually additionally after again against all almost along already also
    although always am among an and another any anyone anything are around as at be because been
    before being below between both but by can could did do does doing done down during each either
    else etc even ever every few finally for from further furthermore had has have having he hence
    her here hers herself him himself his how however i if in indeed instead into is it its itself
    just let many may me might mine more moreover most much must my myself now of off often on once
    only onto or other others otherwise our ours ourselves out over overall own per quite rather
    really same shall she should simply since so some someone something still such than that the
    their theirs them themselves then there therefore these they this those though through thus to
    too toward towards under unless until up upon us very via was we well were what whatever when
    where whereas whether which while who whom whose why will with within would yet you your yours
    yourself s t d m ll re ve e st nd rd th
""")
_UNITS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = "third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_NUMBERS = (
    {word: n for n, word in enumerate(_UNITS.split())}
    | {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
    | {word: n for n, word in enumerate(_ORDINALS.split(), 3)}
)
_COMPOUND_NUMBER = re.compile(
    rf"({_TENS.replace(' ', '|')})-({'|'.join(_UNITS.split()[1:10])})\b", re.IGNORECASE
)
_INFLECTED_FORMS = """
    agree/agreed begin/began/begun break/broke/broken bring/brought build/built buy/bought
    child/children choose/chose/chosen come/came become/became day/daily die/died/death/dead
    eat/ate/eaten fall/fell fly/flew/flown get/got/gotten give/gave/given go/goes/going/went/gone
    grow/grew/grown hold/held keep/kept know/knew/known lead/led lose/lost/loss make/made man/men
    mean/meant meet/met pay/paid run/ran say/said see/saw/seen sell/sold send/sent show/shown
    sing/sang/sung speak/spoke/spoken spend/spent take/took/taken teach/taught tell/told
    think/thought try/tried/tries use/used/uses/using win/won woman/women write/wrote/written
    year/annual/annually
    january/jan february/feb march/mar april/apr june/jun july/jul august/aug september/sep/sept
    october/oct november/nov december/dec monday/mon tuesday/tue/tues wednesday/wed
    thursday/thu/thurs friday/fri
"""
_LEMMAS = {
    form: forms.split("/")[0] for forms in _INFLECTED_FORMS.split() for form in forms.split("/")
}
# Each group maps to one term, because answers often paraphrase their sources.
_SYNONYMS = """
    cost/price/fee/charge allow/permit start/begin/commence buy/purchase delete/remove/erase
    choose/select/pick/click/tap/press increase/grow/rise/rose decrease/reduce/decline
    large/big quick/fast keep/retain employee/staff/worker child/kid doctor/physician
    medicine/medication/drug photo/picture/image phone/telephone problem/issue/trouble
    app/application maximum/max minimum/min hour/hr/hrs minute/mins mg/milligram g/gram
    kg/kilogram/kilo/kgs km/kilometre/kilometer billion/bn/b thousand/k
    approximately/roughly/approx exceed/excess
    prohibit/forbid/forbidden/ban receive/obtain show/display/visible reply/respond/response
    customer/client movie/film car/vehicle colour/color centre/center fix/repair end/terminate
    dollar/usd euro/eur pound/gbp anticlockwise/counterclockwise
"""
_DIGITS = r"\d+(?:,\d{3})*(?:\.\d+)?"
_WORD = re.compile(rf"[^\W\d_]+|{_DIGITS}")
_NEGATIVE_SUFFIX = re.compile(r"[nN](?: ?['’] ?[tT]|(?<!\w.)o longer)\b")
_ANSI_COLOR = r"\x1b\[[\d;]*m"  # in a command's output
_IGNORED_TEXT = re.compile(
    rf"not (?=only|just)|Not (?=only|just)|:00\b|e\.g\b|one(?<!\wone) (?=of\b)|One (?=of\b)"
    rf"|one(?<=[a-z] one)(?=[.,!?]|$)|{_ANSI_COLOR}"
)
_CURRENCIES = {"$": "dollars", "€": "euros", "£": "pounds"}
_PRICE = re.compile(rf"([$€£]) ?({_DIGITS}(?: ?(?:thousand|[mb]illion|bn|[kKB])\b)?)")
_MILLION = re.compile(r"M(?<=\dM)\b")
_INFLECTED_Y = re.compile(r"(?<=..)ie[sd]$")
_INFLECTION = re.compile(r"(?<=...)(?:ings?|(?<!e)ed|es|(?<!s)s)$")
_SUFFIX = re.compile(r"(?<=...)(?:ation|ion|ment|ally|al|ly|er|e|y)$")
_MAX_STEM_LENGTH = 6


def split_words(text: str) -> list[str]:
    """Words and numbers, with "n't" and "no longer" mapped to "not", and $5 to 5 dollars."""
    if "ty-" in text:
        text = _COMPOUND_NUMBER.sub(_convert_compound_number, text)
    text = _PRICE.sub(_expand_price, _MILLION.sub(" million", text))
    return _WORD.findall(_NEGATIVE_SUFFIX.sub(" not", _IGNORED_TEXT.sub("", text)))


def _expand_price(price: re.Match[str]) -> str:
    return f" {price[2]} {_CURRENCIES[price[1]]} "


def _convert_compound_number(number: re.Match[str]) -> str:
    return f" {sum(_NUMBERS.get(word.lower(), 0) for word in number.groups())}"


def extract_terms(text: str) -> list[str]:
    return list(filter(None, map(normalize_word, split_words(text))))


def is_number(term: str) -> bool:
    return term[:1].isdigit()


@lru_cache(maxsize=20_000)
def normalize_word(word: str) -> str:
    """The term for `word`, or "" for a function word."""
    word = word.casefold()
    if is_number(word):
        integer, _, fraction = word.replace(",", "").partition(".")
        return f"{integer.lstrip('0') or 0}.{fraction.rstrip('0')}".rstrip(".")
    if word in FUNCTION_WORDS or word in ("ca", "wo"):  # the stems of "can't" and "won't"
        return ""
    if word in _NEGATIONS:
        return NOT
    if word in _NUMBERS:
        return str(_NUMBERS[word])
    if not word.isascii():
        word = "".join(c for c in unicodedata.normalize("NFKD", word) if c.isalpha())
    stem = _stem_word(word)
    return _CANONICAL_STEMS.get(stem, stem)


def _stem_word(word: str) -> str:
    lemma = _INFLECTION.sub("", _INFLECTED_Y.sub("y", _LEMMAS.get(word, word)))
    stem = _SUFFIX.sub("", lemma)
    if stem[-1:] == stem[-2:-1]:
        stem = stem[:-1]
    return stem[:_MAX_STEM_LENGTH] if stem != NOT else "note"


_CANONICAL_STEMS = {
    _stem_word(word): _stem_word(group.partition("/")[0])
    for group in _SYNONYMS.split()
    for word in group.split("/")
}
