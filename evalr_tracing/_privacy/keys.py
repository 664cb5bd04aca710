"""Detect API keys, tokens and private keys by their format."""

import re
from collections.abc import Iterator

from evalr_tracing._privacy.secrets import KEY_CHARACTERS, Replacement, format_marker

# A key begins a word, or follows an escape such as \n or %20.
_KEY_PATTERN = re.compile(
    r"""(?:(?<![A-Za-z0-9]) | (?<=\\[bfnrt]) | (?<=\\u[0-9a-f]{4}) | (?<=%[0-9A-F]{2}))(?:
        sk-[\w-]{17,}                                          # OpenAI, Anthropic, Langfuse
      | [sr]k_(?:live|test)_\w{12,} | whsec_\w{20,}            # Stripe
      | gh[pousr]_\w{30,} | github_pat_\w{30,} | glpat-[\w-]{20,}
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b | AIza[\w-]{30,} | ya29\.[\w-]{20,} | GOCSPX-[\w-]{20,}
      | xox[abeprs]-[\w-]{15,} | xapp-[\w-]{15,}               # Slack
      | (?:hf|gsk|npm|r8|pcsk|lsv2_[ps][tk])_[A-Za-z0-9]{30,}\w* | (?:xai|pplx)-[A-Za-z0-9]{30,}
      | (?:tvly|nvapi)-[\w-]{30,} | pypi-AgE[\w-]{30,} | SG\.[\w-]{16,}\.[\w-]{16,}
      | eyJ[\w-]{8,2000}\.eyJ[\w-]{2,}\.[\w-]*                 # JSON web token
      | (?<=[Bb]earer\ )(?=[\w.~+/-]{0,200}\d)[\w.~+/-]{19,}[\w~+/-]=*
      | (?<=hooks\.slack\.com/services/)[\w/]{20,}
    )""",
    re.ASCII | re.VERBOSE,
)
# `sk-hynix-posts-record-q3-2026` and `ghp_xxxxxxxx…` match, but are a slug and a placeholder.
_NON_KEY_PATTERN = re.compile(
    r"(?:(?:[A-Z]?[a-z]{1,15}|[A-Za-z0-9]{1,4})\b-?)++$|.{0,40}?(?:[xX]{8}|(?i:your[_-]))"
)
_PRIVATE_KEY = re.compile(
    r"-----BEGIN[A-Z ]{0,30} PRIVATE KEY[A-Z ]{0,10}-----(?=.{0,200}?[A-Za-z0-9+/]{20})"
    r".*?(?:-----END[A-Z ]{0,60}-----|\Z)",
    re.DOTALL,
)
# Every key contains a long run of key characters. Finding one costs 25 times less than the
# pattern does, and ordinary prose has none. The run may have line breaks, also escaped ones.
_KEY_CHARACTER_TABLE = bytes(
    ord("k") if chr(byte) in KEY_CHARACTERS + "./+~=\n\\" else 0 for byte in range(256)
)
MIN_KEY_LENGTH = 20
_LONG_RUN = b"k" * MIN_KEY_LENGTH
_NEXT_LINE = re.compile(r"(?:\n|\\++n)([\w.-]*[\w-])", re.ASCII)
_KEY_PREFIX = re.compile(
    r"""(?:(?<![A-Za-z0-9]) | (?<=\\n))
    (?=sk-|[sr]k_|whsec_|gh[pousr]_|github_|glpat|A[KS]IA|AIza|ya29|GOCSPX|xox|xapp|xai-|pplx|tvly
      |nvapi|pypi-|SG\.|eyJ|(?:hf|gsk|npm|r8|pcsk|lsv2)_)[\w.-]++""",
    re.ASCII | re.VERBOSE,
)
_RANDOM_FRAGMENT = re.compile(r"[\w-]*?(?:[a-z][A-Z\d]|\d[A-Za-z])|[A-Z\d]+$")


def find_keys(text: str, data: bytes) -> Iterator[Replacement]:
    """`data` has one byte for each character of `text`, since bytes are searched much faster."""
    runs, end = data.translate(_KEY_CHARACTER_TABLE), 0
    if runs.rfind(_LONG_RUN) < 0:  # `rfind` skips through prose three times as fast as `find`
        return
    if b"PRIVATE KEY" in data:
        for key in _PRIVATE_KEY.finditer(text):
            yield Replacement(*key.span(), format_marker("private key"))
    runs += b"\0"
    while (start := runs.find(_LONG_RUN, end)) >= 0:
        end = runs.find(0, start)
        for key in _KEY_PATTERN.finditer(text, start, end):
            if not _NON_KEY_PATTERN.match(key[0]):
                yield Replacement(*key.span(), format_marker("key"))
        if data.find(b"\n", start, end) >= 0 or data.find(b"\\n", start, end) >= 0:
            yield from _find_wrapped_keys(text, start, end)


def _find_wrapped_keys(text: str, start: int, end: int) -> Iterator[Replacement]:
    """The blocks of a user message or of a tool result are joined with line breaks."""
    while prefix := _KEY_PREFIX.search(text, start, end):
        fragments, start = [prefix[0]], prefix.end()
        while (line := _NEXT_LINE.match(text, start, end)) and not _KEY_PREFIX.match(line[1]):
            is_short = len(fragments) < MIN_KEY_LENGTH and len("".join(fragments)) < MIN_KEY_LENGTH
            if not (is_short or _RANDOM_FRAGMENT.match(line[1])):
                break
            fragments.append(line[1])
            start = line.end()
        key = "".join(fragments)
        is_random = any(map(_RANDOM_FRAGMENT.match, fragments[1:]))
        if is_random and _KEY_PATTERN.match(key) and not _NON_KEY_PATTERN.match(key):
            yield Replacement(prefix.start(), start, format_marker("key"))
