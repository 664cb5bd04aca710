"""Keep base64 media out of the text that a judge reads."""

import re
import string
from collections.abc import Mapping
from typing import Any

from evalr_tracing._model.records import Fields

OMITTED_MEDIA = "evalr.omitted_media"  # the key of a case's metadata that holds the count
MEDIA_MARKER = "[media omitted]"

# The base64 prefixes of PNG, JPEG, GIF, RIFF (WAV, WebP), PDF, MP3, Ogg, FLAC, WebM and ZIP files.
_SIGNATURE = re.compile("iVBORw0K|/9j/|R0lGOD|UklGR|JVBERi0|SUQz|T2dnUw|ZkxhQ|GkXfo|UEsDB")
_MIN_FILE_LENGTH = 40  # characters of base64 that starts with a signature
_MIN_UNSIGNED_LENGTH = 256  # characters of any other base64, which is longer than an API key
_DIGIT = r"(?:[A-Za-z0-9+/_-]|\\/)"  # JSON may escape a slash
_NEWLINE = r"(?:\r?\n|(?:\\r)?\\n)"
_LAST_LINE = r"(?:[A-Za-z0-9+/_-]++|\\/)*+={0,2}"
_FILE = rf"(?:{_DIGIT}{{60,76}}+{_NEWLINE})*+{_LAST_LINE}"
# MIME wraps at 76 columns. PEM wraps at 64, and is left for secret masking to recognize.
_BASE64 = rf"(?:(?={_SIGNATURE.pattern}){_FILE}|(?:{_DIGIT}{{76}}{_NEWLINE})*+{_LAST_LINE})"
_MEDIA = re.compile(
    rf"(?P<url>data:[\w.+/;=-]{{0,200}};base64,{_FILE})"
    rf"|(?<![A-Za-z0-9+/_-])(?=[A-Za-z0-9+/_\\-]{{{_MIN_FILE_LENGTH}}}){_BASE64}"
)
_MARKERS_ONLY = re.compile(
    r"(?:\s*+(?:{0}|!\[[^\]]*+\]\({0}\)))++\s*".format(re.escape(MEDIA_MARKER))
)
_URL_PREFIX = re.compile(r"""https?://[^\s"'\\]*+\Z""")
_CHARACTER_CLASSES = tuple(map(re.compile, ("[A-Z]", "[a-z]", "[0-9]")))
_ALPHABET = (string.ascii_letters + string.digits + "+/_-\\").encode()
_ALPHABET_MASK = bytes(byte in _ALPHABET for byte in range(256))
_RUN = b"\1" * _MIN_FILE_LENGTH
_PAYLOAD = re.compile(r"[A-Za-z0-9+/_\r\n-]+={0,2}")
_PAYLOAD_KEYS = frozenset(("base64", "b64_json", "blob", "file_data"))
_MEDIA_TYPE_KEYS = ("mime_type", "mimeType", "media_type")
_BINARY_MEDIA_TYPES = ("image/", "audio/", "video/", "application/pdf")
_SAMPLE_LENGTH = 1000
_TOOL_RESULT_FIELDS = ("steps", "tools_called", "retrieval_context")  # which repeat each other


def omit_media(fields: Fields, omitted_count: int = 0) -> Fields:
    """Replace base64 media at any depth with a marker, and count it in the metadata.

    `omitted_count` is the number of media parts that the caller has already left out.
    """
    counts: dict[str, list[int]] = {name: [] for name in fields}
    result = {name: _replace_media(value, counts[name]) for name, value in fields.items()}
    omitted_count += max(sum(counts.pop(name, ())) for name in _TOOL_RESULT_FIELDS)
    metadata = result.get("metadata") or {}
    if (total := omitted_count + sum(map(sum, counts.values()))) and isinstance(metadata, dict):
        result["metadata"] = metadata | {OMITTED_MEDIA: max(total, metadata.get(OMITTED_MEDIA, 0))}
    return result


def is_only_media(value: object) -> bool:
    """Whether `value` is base64 media, or a container whose only leaves are base64 media."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return bool(items) and all(map(is_only_media, items))
    return isinstance(value, str) and bool(_MARKERS_ONLY.fullmatch(_replace_media(value, [])))


def is_media_file(text: str) -> bool:
    """Whether a very long `text` is base64 media. It reads only the two ends, in constant time."""
    return is_only_media(text[:_SAMPLE_LENGTH]) and bool(_PAYLOAD.fullmatch(text[-_SAMPLE_LENGTH:]))


def _replace_media(value: Any, marker_counts: list[int]) -> Any:
    if isinstance(value, str):
        if ";base64," in value or _RUN in value.encode("ascii", "replace").translate(
            _ALPHABET_MASK
        ):
            value = _MEDIA.sub(lambda match: MEDIA_MARKER if _is_media(match) else match[0], value)
        marker_counts.append(value.count(MEDIA_MARKER))
    elif isinstance(value, list | tuple):
        return [_replace_media(item, marker_counts) for item in value]
    elif isinstance(value, dict | frozendict):
        return {
            key: _replace_media(MEDIA_MARKER if _is_payload(value, key) else item, marker_counts)
            for key, item in value.items()
        }
    return value


def _is_media(match: re.Match[str]) -> bool:
    text = match[0]
    if match["url"] or _SIGNATURE.match(text):
        return True
    is_jwt_segment = text.startswith("eyJ") or match.string.endswith(".", 0, match.start())
    if is_jwt_segment or len(text) < _MIN_UNSIGNED_LENGTH:
        return False
    if _URL_PREFIX.search(match.string, max(0, match.start() - _SAMPLE_LENGTH), match.start()):
        return False  # the token of a signed or shared link
    # Hex digests, DNA sequences and lines of dashes each lack a character class.
    return all(pattern.search(text) for pattern in _CHARACTER_CLASSES)


def _is_payload(part: Mapping[str, Any], key: str) -> bool:
    """Whether `part` declares `part[key]` to be base64, so that its length does not matter."""
    if key == "data":
        media_types = (str(part.get(name)) for name in _MEDIA_TYPE_KEYS)
        is_declared = part.get("format") in ("wav", "mp3") or any(
            media_type.startswith(_BINARY_MEDIA_TYPES) for media_type in media_types
        )
    else:
        is_declared = key in _PAYLOAD_KEYS
    return is_declared and isinstance(part[key], str) and bool(_PAYLOAD.fullmatch(part[key]))
