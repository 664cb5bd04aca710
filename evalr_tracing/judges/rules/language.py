"""Detect text that is clearly not English. Short English, code and numbers count as English."""

import re

from evalr_tracing._model.errors import RECOMMENDED_JUDGE, HandOff
from evalr_tracing.judges.rules.words import FUNCTION_WORDS, build_word_set

_SAMPLE_LENGTH = 1_200
_FOREIGN_FUNCTION_WORDS = build_word_set("""
    el los las del una es está están por para que qué como cómo pero su sus puede puedo
    lo siento hola gracias días usted muy y de la en un se le les des du une est sont vous nous je
    pas avec dans sur votre vos ne peux et au aux ce il merci bonjour jours der das dem
    ein eine einen ist sind nicht und ich sie wir mit für von zu auf ihre ihr kann können wie
    wird werden bitte danke leider tage di che non è sono della gli posso può grazie giorni não
    uma você seu sua em da dos ao são pode obrigado dias het een van niet ik zijn voor uw kunt kan
    op wordt dagen och att är inte jag det på som av og ikke jeg er til du nie się jest na że czy
    jak je ve bir bu için ile ja ei että yang tidak untuk saya anda dengan ini dalam și nu
    este cu pentru az egy nem hogy ang ng mga sa kwa ya wa
""")
# Some English function words are common in other languages too, and so prove nothing.
_ENGLISH_FUNCTION_WORDS = FUNCTION_WORDS - build_word_set(
    "a also am an are as at be by d do e for g had he her i in is ll m me my of on over per re s so"
    " st t to ve via was we will"
) | build_word_set("not yes please thanks sorry")
_CODE = re.compile(r"```[^`]*(?:```|$)|`[^`\n]*`| = .*|(?<!\S)\S{0,80}?(?:[/\\_=@{}<>]|\w\.\w)\S*")
_CODE_CHARACTER = re.compile(r"[`/\\_=@{}<>.](?:(?<!\.)|\w)")  # much faster to search than _CODE
_NAME_PARTICLES = re.compile(r"(?: (?:d[aeiu]|del|der|el|la|van|von))+(?= [A-Z])")
_WORD = re.compile(r"[^\W\d_]+")
_ASCII_WORD = re.compile(r"[a-z]+")
_LAST_LATIN = "\u024f"
_LIST_MARKS = re.compile(r"[,;:|()\"\n]")


def is_foreign(text: str) -> bool:
    text = text[:_SAMPLE_LENGTH]
    prose = _NAME_PARTICLES.sub("", _CODE.sub(" ", text) if _CODE_CHARACTER.search(text) else text)
    if prose.isascii() and _has_english_majority(prose):
        return False
    words = _WORD.findall(prose)
    # Names are capitalised in any language: "Los Angeles" and "La Paz" are English enough.
    lowercase = [w.lower() for n, w in enumerate(words) if w.islower() or (n == 0 and w.istitle())]
    english = sum(word.lower() in _ENGLISH_FUNCTION_WORDS for word in words)
    accented = [word for word in words if not word.isascii()]
    other_script = sum(len(word) for word in accented if word[0] > _LAST_LATIN)
    if other_script > max(1, sum(map(len, words)) / 3, 8 * english):
        return True
    foreign = [word for word in lowercase if word in _FOREIGN_FUNCTION_WORDS or not word.isascii()]
    if len(set(foreign)) >= 2 and len(foreign) > max(2 * english, len(words) / 8):
        return True
    # Running prose with none of English's small words is in another language.
    is_prose = len(lowercase) >= max(
        4 if _FOREIGN_FUNCTION_WORDS.intersection(lowercase) else 14,
        4 * len(_LIST_MARKS.findall(prose)),
    )
    return is_prose and FUNCTION_WORDS.isdisjoint(lowercase) and not english


def _has_english_majority(ascii_text: str) -> bool:
    words = _ASCII_WORD.findall(ascii_text.lower())
    english_count = sum(map(_ENGLISH_FUNCTION_WORDS.__contains__, words))
    return english_count > sum(map(_FOREIGN_FUNCTION_WORDS.__contains__, words))


def is_mostly_foreign(texts: list[str]) -> bool:
    sample = texts[:: len(texts) // 8 + 1]
    return sum(is_foreign(text[:400]) for text in sample) * 2 > len(sample)


def build_handoff(metric_name: str) -> HandOff:
    return HandOff(
        f"The rule judge measures {metric_name} only in English, "
        "and this case is in another language. "
        f'Name a judge that reads it, such as judge="rules+{RECOMMENDED_JUDGE}".'
    )
