"""Split text into Markdown blocks, and each prose block into sentences."""

import re
from collections.abc import Iterator

MAX_SENTENCE_LENGTH = 600  # a longer sentence is split at one of _SPLIT_PATTERNS

type Span = tuple[int, int]

_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
_LINE_START = re.compile(
    r"""\s*+(?:
        (?P<fence>`{3,}+(?!.*`)|~{3,}+)
      | (?P<blank>[-=*_|:+~\#>\s]*+$)                    # also rules, and the line under a header
      | (?P<heading>\#{1,6}\s++)
      | (?=(?P<standalone>\||\*\*[^*]++\*\*:?\s*+$))          # a table's row, or a bold heading
      | (?P<item>(?:[-*•‣◦]|\+(?!\s+\d)|\d{1,3}[.)]|[a-z]\))\s++(?:\[[ xX]\]\s++)?(?=\S))
      | (?=(?P<label>(?:\*\*)?[A-Z][\w ]{0,24}:(?:\*\*)?\s))
    )?""",
    re.VERBOSE,
)
_THAI = "\u0e01-\u0e2e\u0e30-\u0e45\u0e47-\u0e4e"  # except the marks that a space always follows
_CLOSERS = r"""["'”’»)\]*_」』）】》]*+"""
_TERMINATOR = re.compile(
    rf"""(?P<unambiguous>[。！？｡।॥؟۔։።။។][。！？!?]*+){_CLOSERS}
      | (?P<mark>[.!?…][.!?…]*+){_CLOSERS}(?:[ ]?\[\^?\d[\d,\ ]{{0,20}}\](?!\())*+
      | [ ](?<=[{_THAI}][ ])(?=[{_THAI}])(?![{_THAI}]{{1,2}}\.)""",
    re.VERBOSE,
)
_MIN_THAI_LENGTH = 20  # Thai ends sentences with a space, which also separates names and items
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")
_NEXT_WORD = re.compile(r"""\s++["'“‘«(*_]*+(\w*+)""")
_LAST_WORD = re.compile(r"(?<![\w.@/'’])[\w.]+\Z")
_DOTTED = re.compile(rf"[^\W\da-z]|(?:[^\W\d]{{1,2}}\.)+[^\W\d]|.*[{_THAI}]")  # J, U.S, Ph.D


def _build_word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_NON_FINAL_ABBREVIATIONS = _build_word_set(
    "mr mrs ms mx prof mme mlle sra e.g i.e v vs cf viz z.b d.h bzw"
)
_NAME_ABBREVIATIONS = _build_word_set(
    "dr st mt ft sr jr gen gov sen rep rev hon capt lt col sgt ave blvd rd ln apt ste dept univ"
)
_AMBIGUOUS_ABBREVIATIONS = _build_word_set(
    "etc inc ltd co corp llc bros al approx ca est incl excl resp esp vol fig eq ch pp ed ext tel "
    "ref acct misc nr usw hr hrs lb lbs oz sq jan feb mar apr jun jul aug sep sept oct nov dec "
    "mon tue tues wed thu thur thurs fri a.m p.m"
)
_NUMBER_ABBREVIATIONS = _build_word_set("no nos art sec min max p c")
_SENTENCE_STARTERS = _build_word_set(
    "After All An And As At But For He Here How However If In Is It Its Let Many Most My No "
    "On Our Please She So Some That The Their Then There These They This To We What When Yes "
    "You Your"
)
# Split points for an overlong sentence, best first. Only the last can split a card or phone number.
_SPLIT_PATTERNS = tuple(
    re.compile(f"(?s:.*){boundary}")
    for boundary in (
        r"(?:[^\d\s-]\s?\n|[;,]\s|[，、；،])",
        r"[^\W\dA-Z]\s",
        r"[^\W\d\x00-\x7f]",
        r"[\n,;|]",
        r"(?:[^\w\s()+.@-]|[A-Z]\s(?=[A-Za-z]))",
        r"[A-Z]\s",
        r"\s",
    )
)


def find_sentence_spans(text: str) -> list[Span]:
    """The start and end of each sentence, so that a quote is always a slice of `text`.

    A heading, a table's row and a block of code count as one sentence each. Bullets and the
    numbers of a list belong to no sentence.
    """
    spans: list[Span] = []
    for start, end, is_prose in _split_blocks(text):
        for sentence_end in _find_sentence_ends(text, start, end) if is_prose else (end,):
            spans += _split_long_span(text, start, sentence_end)
            start = sentence_end
    return spans


def _split_blocks(text: str) -> Iterator[tuple[int, int, bool]]:
    """Yield (start, end, is_prose). Only paragraphs and list items are prose."""
    block_start: int | None = None
    fence, in_item = "", False
    for line in _LINE.finditer(text):
        start, end = line.span(1)
        prefix = _LINE_START.match(text, start, end)
        assert prefix  # all of the pattern is optional
        kind = prefix.lastgroup
        if fence and block_start is not None:
            if kind == "fence" and prefix["fence"].startswith(fence):
                yield block_start, end, False
                block_start, fence = None, ""
            continue
        # A line continues its paragraph, but a capitalized line does not continue a list item.
        if block_start is not None and (kind or (in_item and text[start].isupper())):
            yield block_start, start, True
            block_start = None
        if kind in ("heading", "standalone"):
            yield prefix.end(), end, False
        elif kind == "fence":
            block_start, fence = start, prefix["fence"]
        elif kind != "blank" and block_start is None:
            block_start, in_item = prefix.end(), kind == "item"
    if block_start is not None:
        yield block_start, len(text), not fence


def _find_sentence_ends(text: str, start: int, end: int) -> Iterator[int]:
    for terminator in _TERMINATOR.finditer(text, start, end):
        if _ends_sentence(terminator, start, end):
            start = terminator.end()
            yield start
    yield end


def _ends_sentence(terminator: re.Match[str], start: int, end: int) -> bool:
    text, mark, after = terminator.string, terminator["mark"], terminator.end()
    if terminator["unambiguous"]:  # in Japanese, a quotation continues into "..., she said"
        return terminator[0] == terminator["unambiguous"] or not text.startswith(
            ("と", "って"), after
        )
    if not mark:
        return terminator.start() - start >= _MIN_THAI_LENGTH
    following = _NEXT_WORD.match(text, after, end)
    if not following:
        return mark[-1] in "!?" and bool(_UNSPACED.match(text, after, end))
    if mark != "." or terminator[0] != mark:
        may_continue = terminator[0] != mark or mark[-1] in ".…"
        return not (may_continue and following[1][:1].islower())
    word = _LAST_WORD.search(text, max(start, terminator.start() - 12), terminator.start())
    if not word:
        return True
    before = text[max(start, word.start() - 4) : word.start()]
    return not _is_list_number(before, word[0]) and _is_sentence_final(word[0], following[1])


def _is_list_number(before: str, word: str) -> bool:
    """As in "Steps: 1. Open it. 2. Save it.", but not in "Until 21:01." or "Total: 42."."""
    if before.strip():
        return word == "1" and before[-1].isspace() and before.rstrip().endswith(":")
    return word.isdigit() and len(word) < 3


def _is_sentence_final(word: str, following: str) -> bool:
    folded = word.lower()
    if word[-1].isdigit() or folded in _NUMBER_ABBREVIATIONS:  # "555. 0134" may be one number
        return not following[:1].isdigit()
    if folded in _AMBIGUOUS_ABBREVIATIONS:
        return following[:1].isupper()
    if folded in _NON_FINAL_ABBREVIATIONS:
        return False
    if folded in _NAME_ABBREVIATIONS or (_DOTTED.fullmatch(word) and not _UNSPACED.match(word)):
        return following in _SENTENCE_STARTERS
    return True


def _split_long_span(text: str, start: int, end: int) -> Iterator[Span]:
    """The span without surrounding whitespace, in pieces of at most MAX_SENTENCE_LENGTH."""
    while start < end:
        piece_end = end
        if end - start > MAX_SENTENCE_LENGTH:
            window = start + MAX_SENTENCE_LENGTH // 3, start + MAX_SENTENCE_LENGTH
            boundary = next(
                filter(None, (boundary.match(text, *window) for boundary in _SPLIT_PATTERNS)), None
            )
            piece_end = boundary.end() if boundary else window[1]
        piece = text[start:piece_end]
        if length := len(piece.strip()):
            first = piece_end - len(piece.lstrip())
            yield first, first + length
        start = piece_end
