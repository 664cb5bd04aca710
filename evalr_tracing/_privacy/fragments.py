"""Mask a value that is split over content blocks or stream events.

The fragments of a text are searched joined. A marker goes in the fragment where the value starts,
and the rest of the value is removed from the following ones.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

from evalr_tracing._privacy.replacements import apply_replacements, merge_ranges
from evalr_tracing._privacy.secrets import Replacement

type Finder = Callable[[str], list[Replacement]]
type Path = tuple[Any, ...]
type Fragments = dict[Path, str]

# The keys under which SDKs and applications put a fragment of a longer text.
_KEY_PATTERN = (
    "text|content|delta|content_delta|token|chunk|data|message|response|output|answer"
    "|thinking|reasoning|reasoning_content|refusal|arguments|args|partial_json"
)
_FRAGMENT_KEYS = frozenset(_KEY_PATTERN.split("|"))
_BLOCK_LIST_KEYS = ("content", "parts")
# The items of these fields of a test case are separate texts.
_RECORD_LIST_KEYS = frozenset(
    ("retrieval_context", "context", "steps", "tools_called", "expected_tools", "history", "turns")
)
_MAX_TOKEN_LENGTH = 32  # on average; longer strings of a list are separate texts

_SERIALIZED_STARTS = ("{", "[", "data:", "event:", "id:")
_SERIALIZED_FRAGMENT = re.compile(
    rf'"(?P<key>{_KEY_PATTERN})": ?"(?P<json>(?:[^"\\]++|\\.)*+)"|^data: ?+(?!\{{)(?P<line>.*)',
    re.MULTILINE,
)
_ESCAPED_KEY = re.compile(rf'\\"(?:{_KEY_PATTERN})\\":'.encode())


def mask_fragments(value: Any, find: Finder) -> Any:
    """Mask the split texts of a JSON-like `value`, which is copied only where it changes."""
    changes: dict[Any, Any] = {}
    for fragments in _find_split_texts(value, ()):
        paths, texts = [*fragments], [*fragments.values()]
        *_, parent, key = None, *paths[0]
        is_block = type(key) is not int or parent in _BLOCK_LIST_KEYS
        for index, replacements in _search_joined(texts, find, is_one_text=is_block).items():
            node = changes
            for key in paths[index][:-1]:
                node = node.setdefault(key, {})
            node[paths[index][-1]] = apply_replacements(texts[index], replacements)
    return _apply_changes(value, changes) if changes else value


def find_serialized_fragments(text: str, find: Finder) -> Iterator[Replacement]:
    """Search the split texts in JSON, JSON lines or server-sent events."""
    if not text.startswith(_SERIALIZED_STARTS):
        return
    spans_by_key = defaultdict(list)
    for match in _SERIALIZED_FRAGMENT.finditer(text):
        spans_by_key[match["key"]].append(match.span("json" if match["key"] else "line"))
    for spans in spans_by_key.values():
        texts = [text[start:end] for start, end in spans]
        for index, replacements in _search_joined(texts, find, is_one_text=False).items():
            offset = spans[index][0]
            for start, end, marker in replacements:
                yield Replacement(offset + start, offset + end, marker)


def may_contain_serialized_fragments(json: bytes) -> bool:
    return json.rfind(b"data:") >= 0 or (b"\\" in json and bool(_ESCAPED_KEY.search(json)))


def _search_joined(
    texts: list[str], find: Finder, *, is_one_text: bool
) -> dict[int, list[Replacement]]:
    """Return the replacements of each fragment, by its index.

    Unless `is_one_text`, a value that is detected within one fragment ends with that fragment.
    """
    replacements: dict[int, list[Replacement]] = {}
    if len(texts) < 2 or not (found := find("".join(texts))):
        return replacements
    offsets = [*accumulate(map(len, texts), initial=0)]
    if not is_one_text:
        starts = {offsets[i] + each.start for i, text in enumerate(texts) for each in find(text)}
        found = [each for each in found if each.start not in starts]
    for start, end, marker in merge_ranges(found):
        first, last = bisect_right(offsets, start) - 1, bisect_right(offsets, end - 1) - 1
        for index in range(first, last + 1):
            offset = offsets[index]
            local_range = max(start - offset, 0), min(end - offset, len(texts[index]))
            replacement = Replacement(*local_range, marker if index == first else "")
            replacements.setdefault(index, []).append(replacement)
    return replacements


def _find_split_texts(value: Any, path: Path) -> Iterator[Fragments]:
    if type(value) is dict:
        items: Any = value.items()
    elif type(value) is not list:
        return
    elif len(value) < 2 or (path and path[-1] in _RECORD_LIST_KEYS) or _is_message(value[0]):
        items = enumerate(value)
    else:
        texts: dict[Path, Fragments] = defaultdict(dict)
        _collect_fragments(value, path, (), texts)
        yield from (fragments for fragments in texts.values() if len(fragments) > 1)
        return
    for key, item in items:
        if type(item) is dict or type(item) is list:
            yield from _find_split_texts(item, (*path, key))


def _is_message(item: Any) -> bool:
    """Whether `item` is a whole message. Each chunk of a stream may have the assistant's role."""
    return type(item) is dict and item.get("role") in ("system", "developer", "user", "tool")


def _collect_fragments(value: Any, path: Path, group: Path, texts: dict[Path, Fragments]) -> None:
    """Strings form one text if the same keys lead to them, in events of the same type."""
    if type(value) is dict:
        item_group = None
        for key, item in value.items():
            if type(item) is str:
                if key in _FRAGMENT_KEYS:
                    item_group = item_group or _build_group(value, path, group)
                    texts[*item_group, key][*path, key] = item
            elif type(item) is dict or (type(item) is list and _may_hold_fragments(item)):
                item_group = item_group or _build_group(value, path, group)
                _collect_fragments(item, (*path, key), (*item_group, key), texts)
        return
    strings = [item for item in value if type(item) is str]
    has_tokens = sum(map(len, strings)) <= _MAX_TOKEN_LENGTH * len(strings)
    is_text = has_tokens or (path and path[-1] in _BLOCK_LIST_KEYS)
    for index, item in enumerate(value):
        if type(item) is dict or type(item) is list:
            _collect_fragments(item, (*path, index), group, texts)
        elif type(item) is str and is_text:
            texts[path][*path, index] = item


def _build_group(value: dict[Any, Any], path: Path, parent_group: Path) -> Path:
    event_type = value.get("type") or value.get("event")
    return path if _is_message(value) else (*parent_group, type(event_type) is str and event_type)


def _may_hold_fragments(items: list[Any]) -> bool:
    return len(items) > 1 or (bool(items) and type(items[0]) is not str)


def _apply_changes(value: Any, changes: dict[Any, Any]) -> Any:
    copy = value.copy()
    for key, change in changes.items():
        copy[key] = change if type(change) is str else _apply_changes(value[key], change)
    return copy
