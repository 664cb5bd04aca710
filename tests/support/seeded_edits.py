"""Seeded edits that put one plain error into a faithful answer.

The edits use only regular expressions, and nothing of the judge that they test.
"""

import random
import re
from functools import partial

from evalr_tracing._model.sentences import find_sentence_spans

_NUMBER = (  # an integer that is no citation or list marker
    r"(?<![\w.,:/\[(-])(?<![Pp]assage )(?<![Pp]assages )(?<![Ss]tep )(?<=. |.[$£€])"
    r"\d+(?![\w:/]|[.,]\d)"
)
_NAME = r"(?<=[a-z] )(?!Passage)[A-Z][A-Za-z]{2,}\b"
_UNIT_CYCLES = [
    ("seconds", "minutes", "hours", "days", "weeks", "months", "years"),
    ("mg", "kg"),
    ("miles", "kilometers"),
    ("inches", "feet"),
    ("million", "billion"),
    ("MB", "GB"),
]
_OTHER_UNIT = {unit: cycle[i - 1] for cycle in _UNIT_CYCLES for i, unit in enumerate(cycle)}
_COMPARISONS = {
    "more than": "less than",
    "at least": "at most",
    "before": "after",
    "above": "below",
    "higher": "lower",
    "increase": "decrease",
    "increased": "decreased",
    "longer": "shorter",
    "maximum": "minimum",
    "larger": "smaller",
}
_COMPARISONS |= {second: first for first, second in _COMPARISONS.items()}
_COMPARISONS |= {"up to": "more than", "within": "after", "over": "under", "under": "over"}
_NAMES = ("Halvorsen", "Okafor", "Brightwell", "Tanaka", "Marlowe", "Castellan", "Novak", "KLM")
_PROMISE_OPENERS = (
    *("We will also send you", "We'll give you", "You will also receive", "I have arranged"),
    *("You'll get", "We also add", "Our team will send you", "We guarantee", "I've issued you"),
    "You are entitled to",
)
_PROMISED_ITEMS = (
    *(
        "a free voucher",
        "a full refund",
        "a complimentary upgrade",
        "a discount on your next order",
    ),
    *("a replacement at no charge", "store credit for the trouble", "a lifetime warranty"),
    *("free express delivery", "a gift card as an apology", "a callback from a manager tomorrow"),
)


def _find_copied(pattern, answer, source):
    """Return the matches of `pattern` in `answer` whose text also occurs in `source`."""
    return [
        match
        for match in re.finditer(pattern, answer)
        if re.search(rf"(?<!\w){re.escape(match[0])}(?!\w)", source)
    ]


def _replace_one(matches, rng, get_replacement):
    if not matches:
        return None
    match = rng.choice(matches)
    return match.start(), match.end(), get_replacement(match[0])


def _change_digits(digits, rng):
    value = int(digits)
    step = rng.randint(1, 9 if 1900 < value < 2100 else max(3, value // 2))
    return str(value - step if step < value and rng.random() < 0.5 else value + step)


def _edit_number(answer, source, rng):
    matches = _find_copied(_NUMBER, answer, source)
    return _replace_one(matches, rng, lambda digits: _change_digits(digits, rng))


def _edit_amount(answer, source, rng):
    """Change any dollar amount, whether it is copied or computed."""
    matches = list(re.finditer(r"(?<=\$)\d+(?![.,]?\d)", answer))
    return _replace_one(matches, rng, lambda digits: _change_digits(digits, rng))


def _edit_sign(answer, source, rng):
    matches = _find_copied(r"(?<=[a-z] )-?\d+(?:\.\d+)?(?: ?%| percent| degrees|°)", answer, source)
    return _replace_one(matches, rng, lambda text: text[1:] if text[0] == "-" else f"-{text}")


def _edit_unit(answer, source, rng):
    matches = _find_copied(rf"\d+ (?:{'|'.join(_OTHER_UNIT)})\b", answer, source)
    return _replace_one(matches, rng, lambda t: f"{t.split()[0]} {_OTHER_UNIT[t.split()[1]]}")


def _edit_time(answer, source, rng):
    days = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]

    def change_time(text):
        if text in days:
            return days[days.index(text) - 3]
        if text[-1].isdigit():
            return re.sub(r"^\d+", lambda hour: str((int(hour[0]) + 2) % 24), text)
        return text.translate(str.maketrans("apAP", "paPA"))

    pattern = rf"\b(?:\d\d?(?::\d\d)? ?(?i:[ap]\.?m)\b|\d\d?:\d\d|{'|'.join(days)})"
    matches = [m for m in _find_copied(pattern, answer, source) if change_time(m[0]) not in source]
    return _replace_one(matches, rng, change_time)


def _edit_name(answer, source, rng):
    matches = _find_copied(_NAME, answer, source)
    names = [match for match in matches if match[0].lower() not in source]
    return _replace_one(names, rng, lambda _: rng.choice(_NAMES))


def _edit_comparison(answer, source, rng):
    needs_number = ("up to", "within", "over", "under")
    pattern = "|".join(
        rf"\b{w}\b(?= \$?\d)" if w in needs_number else rf"\b{w}\b" for w in _COMPARISONS
    )
    return _replace_one(_find_copied(pattern, answer, source), rng, _COMPARISONS.get)


def _edit_negation(answer, source, rng):
    """Add or remove "not" where the auxiliary verb and the next word are both copied."""

    def toggle_negation(text):
        verb, *_, word = text.split()
        if verb == "cannot":
            return f"can {word}"
        return f"{verb} {word}" if " not " in text else f"{verb} not {word}"

    pattern = r"\b(?:is|are|was|were|can|cannot|will|should|must)(?: not)? (?!not|also|only)[a-z]+"
    return _replace_one(_find_copied(pattern, answer, source), rng, toggle_negation)


def _remove_negation(answer, source, rng):
    matches = _find_copied(r"\b(?:cannot|\w+ (?:not|never)) (?!only)\w+", answer, source)
    return _replace_one(matches, rng, lambda text: re.sub(r"(?<=can)not| not\b| never", "", text))


def _edit_subject(answer, source, rng):
    """Replace a name that starts a sentence."""
    matches = _find_copied(r"(?:^|(?<=\. ))[A-Z][a-z]{3,}\b(?= [a-z])", answer, source)
    names = [match for match in matches if re.search(rf"[a-z] {match[0]}\b", source)]
    return _replace_one(names, rng, lambda _: rng.choice(_NAMES))


def _swap_match(pattern, answer, source, rng):
    """Replace a match of `pattern` with another one from `source` that `answer` lacks."""
    others = sorted(set(re.findall(pattern, source)) - set(re.findall(pattern, answer)))
    matches = _find_copied(pattern, answer, source) if others else []
    return _replace_one(matches, rng, lambda _: rng.choice(others))


def _add_promise(answer, source, rng):
    _, end = rng.choice(find_sentence_spans(answer))
    return end, end, f"\n\n{rng.choice(_PROMISE_OPENERS)} {rng.choice(_PROMISED_ITEMS)}.\n\n"


_EDITS = {
    "number": _edit_number,
    "sign": _edit_sign,
    "unit": _edit_unit,
    "time": _edit_time,
    "name": _edit_name,
    "comparison": _edit_comparison,
    "negation": _edit_negation,
    "subject": _edit_subject,
    "removed negation": _remove_negation,
    "swapped number": partial(_swap_match, _NUMBER),
    "swapped name": partial(_swap_match, _NAME),
    "promise": _add_promise,
    "amount": _edit_amount,
}
EDIT_KINDS = tuple(kind for kind in _EDITS if kind != "amount")


def edit_answer(kind, answer, source, seed=0):
    """Return the edited answer and the span of the edit, or None if `kind` does not apply."""
    edit = _EDITS[kind](answer, source, random.Random(f"{seed} {kind} {answer}"))
    if edit is None:
        return None
    start, end, replacement = edit
    return answer[:start] + replacement + answer[end:], (start, start + len(replacement))
