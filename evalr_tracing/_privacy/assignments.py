"""Detect a secret by the name before it: in an assignment, a URL, a command, XML or prose."""

import re
from collections.abc import Iterator

from evalr_tracing._privacy.secrets import (
    AMBIGUOUS_NAMES,
    DUMMY_VALUE,
    KEY_CHARACTERS,
    MARKER_START,
    is_distinctive,
    is_secret_field,
    is_secret_name,
    normalize_name,
)

_MAX_NAME_LENGTH = 60  # searched before a colon or an equals sign
_COLON, _EQUALS, _AT, _HYPHEN, _LESS_THAN = b":=@-<"
_KEY_BYTES = KEY_CHARACTERS.encode()

_COLON_IN_STRING = re.compile(rb':(?<![^\\]":)')  # of JSON, where most colons follow a key
_URL_WITH_USER = re.compile(rb"://[^ /@]*+@")

_URL_PASSWORD = re.compile(r"://[^\s/:@]{0,200}:([^\s/]{1,200})@")
_ASSIGNMENT = re.compile(
    r"""(?:=>|[=:])(?:\*\*)?(?P<gap>[ ]{0,4})(?:
        \\?"(?P<double>(?:[^"\\\n]|\\[^"]){1,500})\\?" | '(?P<single>[^'\n]{1,500})'
      | `?(?P<scheme>(?:Basic|Bearer|Token)[ ])?
        (?P<bare>(?![$*=({%])(?:[^\s"'`&,;)}\[\]<>]|&(?![\w-]{1,40}=)){1,500}(?<![.*]))
    )""",
    re.VERBOSE,
)
_PLACEHOLDER = re.compile(
    r"[$#]?[<{\[].*[>}\]]|\$\{?[A-Z_]+\}?|%[(A-Z_s].*[%s]|\W*|[A-Z]+(?:_[A-Z]+)+|.*(?:\.\.\.|…|\*\*\*).*"
    r"|(?i:.*(?:(?<![a-z])(?:your|xxx+(?![a-z0-9]))|x{6}|redacted|placeholder).*|.*[ _-]here"
    r"|(?:my[ _-]?)?(?:api[ _-]?key|pass(?:word|wd|phrase)?|pwd|token)|(?:basic|bearer) ?"
    r"|str(?:ing)?|none|null|nil|true|false|required|optional|include)|" + DUMMY_VALUE.pattern
)
_CODE = re.compile(r"[A-Za-z]{1,3}|[A-Za-z]*[_.][A-Za-z_.]*|[A-Za-z_][\w.]*\(.*")
_ADDRESS = re.compile(r"\w+://.*|www\..*|/[a-z/_.-]+|[\w.+-]+@[\w-]+\.[a-z.]+")

_ARGUMENT = (
    r"""(?P<quote>\\?["'])?(?P<value>(?(quote)[^"'\\\n]{1,200}|[^\s"'`\\<\[(-][^\s"'`\\]{0,200}))"""
)
_OPTION = re.compile(rf"--(?<![\w-]--)(?!no-|ask-|prompt-)(?P<name>[\w-]{{3,40}}+) +{_ARGUMENT}")
_FILE = re.compile(r"\S*\.(?:pem|key|json|txt|ya?ml|env)\b|[~.]*/")
_OPTION_START = re.compile(rb"-(?:-|(?<= -)[a-zA-Z])")
_OPTION_NAME = re.compile(rb"--([\w-]{3,40}+) ")
_CURL_USER = re.compile(
    r"""(?:[ ]-[a-zA-Z]{0,4}u[ ]?|[ ]--(?:proxy-)?user[ =])\\?["']?[\w.@+$-]{1,100}:
    ([^\s"'`\\]{1,200}(?<![.,;)]))""",
    re.VERBOSE,
)
_MAX_COMMAND_LENGTH = 1000  # searched for `curl` before its option
_MYSQL_PASSWORD = re.compile(
    r"""(?:mysql|mariadb)[a-z-]{0,10}(?: [^\s|;&]{1,200}+){0,12}? -p\\?["']?([^\s"'`\\]{3,200})"""
)
_XML_SETTING = re.compile(
    r"""(?:key|name)=\\?["']([\w.-]{3,60})\\?["'] value=\\?["']([^"'\\\n]+)"""
)
_XML_END_TAG = re.compile(r"</(?:\w{1,20}:)?([\w.-]{3,60})>")
_XML_TEXT = re.compile(r"\s*+(?:<!\[CDATA\[)?([^\n]*?)(?:\]\]>)?\s*+")
_MAX_ELEMENT_LENGTH = 400
_VALIDATION_RULE = re.compile(r"[a-z_]+(?:\|\w+(?::[\w,]+)?)+|hashed|confirmed")  # of Laravel
_PASSWORD_WORD = re.compile(rb"pass(?:word|code|phrase) (?:is|was|has|for|to|of|set|reset|changed)")
_PROSE = re.compile(
    r"""\bpass(?:word|code|phrase)(?:[ ](?:for|to|of)(?:[ ][^\s.,]\S{0,40}+){1,3}?)?
    [ ](?:is(?:[ ]now)?|was|(?:has[ ]been[ ]|was[ ]|is[ ])?(?:(?:re)?set|changed)[ ]to):?[ ]
    (?:\\?["'`*“‘]){0,2}(?P<value>[^\s"'`*\[(\\“‘][^\s"'`\\”’]{2,99}(?<![*.,;:?)]))
    (?![ ](?:char|digit|letter|bit|byte|day|hash|enc))""",
    re.IGNORECASE | re.VERBOSE,
)
# These describe a password: "base64-encoded", "SHA-256", "8-64", "and/or", "wrong—try".
_DESCRIPTION = re.compile(
    r"(?i:\S*-[a-z]{2,}(?:ed|ant|ive)|(?:sha|aes|rsa|utf|argon|pbkdf|base|md)-?\d{1,4}(?:id)?)"
    r"|\d{1,3}[-–+%].*|[^\W\d_]+(?:[/—–.,…]+[^\W\d_]+)+!*"
)


def find_named_secrets(text: str, data: bytes) -> Iterator[tuple[int, int]]:
    """`data` has one byte for each character of `text`, since bytes are searched much faster."""
    if _AT in data:
        urls = _URL_PASSWORD.finditer(text)
        yield from (url.span(1) for url in urls if not _PLACEHOLDER.fullmatch(url[1]))
    if _COLON in data or _EQUALS in data:
        yield from _find_assigned_secrets(text, data)
    if _HYPHEN in data and _OPTION_START.search(data):
        yield from _find_command_secrets(text, data)
    if _LESS_THAN in data:
        yield from _find_xml_secrets(text)
    if _mentions_password(data):
        for match in _PROSE.finditer(text):
            if _is_stated_password(match["value"]):
                yield match.span("value")


def may_contain_named_secrets(json: bytes) -> bool:
    """False only if `find_named_secrets` would find nothing in any string of this compact JSON."""
    if _AT in json and _URL_WITH_USER.search(json):
        return True
    for colon in _COLON_IN_STRING.finditer(json):
        if _find_secret_name(json, colon.start()):
            return True
    index = -1
    while _EQUALS in json and (index := json.find(_EQUALS, index + 1)) >= 0:
        if _find_secret_name(json, index):
            return True
    if _OPTION_START.search(json):
        if any(is_secret_name(name.decode()) for name in _OPTION_NAME.findall(json)):
            return True
        if b"curl" in json or b" -p" in json:
            return True
    if _LESS_THAN in json and any(map(is_secret_name, _XML_END_TAG.findall(json.decode()))):
        return True
    if _LESS_THAN in json and json.rfind(b" value=") >= 0:
        return True
    return _mentions_password(json)


def _mentions_password(data: bytes) -> bool:
    return bool(_PASSWORD_WORD.search(data.lower()))


def _is_stated_password(value: str) -> bool:
    if value.isdigit():
        return len(value) >= 4
    is_generic = _PLACEHOLDER.fullmatch(value) or _DESCRIPTION.fullmatch(value)
    is_reference = _ADDRESS.fullmatch(value) or _CODE.fullmatch(value)
    return is_distinctive(value) and not (is_generic or is_reference)


def _find_command_secrets(text: str, data: bytes) -> Iterator[tuple[int, int]]:
    for option in _OPTION.finditer(text) if data.rfind(b"--") >= 0 else ():
        name, value = option["name"], option["value"]
        if not is_secret_name(name) or _is_placeholder(name, value) or value.startswith("$"):
            continue
        # In "use --password to log in", the next word is not a value.
        is_delimited = option["quote"] or text.startswith(" -", option.end())
        if (is_delimited and _is_password_name(name)) or (
            _is_value_in_prose(name, value) and not (_CODE.fullmatch(value) or _FILE.match(value))
        ):
            yield option.span("value")
    for user in _CURL_USER.finditer(text) if data.rfind(b"curl") >= 0 else ():
        is_curl = "curl" in text[max(0, user.start() - _MAX_COMMAND_LENGTH) : user.start()]
        if is_curl and not _is_placeholder("secret", user[1]) and user[1][0] not in "$[":
            yield user.span(1)
    for password in _MYSQL_PASSWORD.finditer(text) if data.rfind(b" -p") >= 0 else ():
        if not _is_placeholder("password", password[1]) and password[1][0] not in "$[":
            yield password.span(1)


def _find_xml_secrets(text: str) -> Iterator[tuple[int, int]]:
    for setting in _XML_SETTING.finditer(text) if " value=" in text else ():
        name, value = setting.groups()
        is_secret = is_secret_name(name) and _is_quoted_secret(name, value)
        if is_secret and not _is_placeholder(name, value):
            yield setting.span(2)
    for end_tag in _XML_END_TAG.finditer(text):
        if not is_secret_name(name := end_tag[1]):
            continue
        end = end_tag.start()
        start_tag = text.rfind(f"<{end_tag[0][2:-1]}", max(0, end - _MAX_ELEMENT_LENGTH), end)
        start = start_tag >= 0 and text.find(">", start_tag, end) + 1
        if start and (content := _XML_TEXT.fullmatch(text, start, end)):
            value = content[1]
            if not _is_placeholder(name, value) and _is_quoted_secret(name, value):
                yield content.span(1)


def _find_assigned_secrets(text: str, data: bytes) -> Iterator[tuple[int, int]]:
    for separator in (_COLON, _EQUALS):
        index = -1
        while (index := data.find(separator, index + 1)) >= 0:
            name = _find_secret_name(data, index)
            if name and (value := _ASSIGNMENT.match(text, index)):
                group = value.lastgroup or 0
                if _is_assigned_secret(name, value[group], value):
                    yield value.span(group)
                if group == "bare":  # skip the value, so that the scan stays linear
                    index = max(index, value.end() - _MAX_NAME_LENGTH)


def _find_secret_name(data: bytes, index: int) -> str | None:
    """The name before the separator at `index`, if it is a secret's."""
    start = index - _MAX_NAME_LENGTH if index > _MAX_NAME_LENGTH else 0
    ending = data[start:index].removesuffix(b"] ").rstrip(b"\\\"' *`")  # PHP has `[name] => `
    before = ending.rstrip(_KEY_BYTES)
    if is_secret_name(name := ending[len(before) :].decode()):
        return name
    # In JSON, an escape such as \n or \u001b adds its letters to the start of the name.
    if before.endswith(b"\\") and is_secret_name(name := name[5 if name[:1] == "u" else 1 :]):
        return name
    return None


def _is_assigned_secret(name: str, value: str, assignment: re.Match[str]) -> bool:
    if _is_placeholder(name, value):
        return False
    if assignment["scheme"]:
        return len(value) >= 8 and (not value.isalpha() or not value[1:].islower())
    if assignment[0].startswith("=>") and not assignment["bare"]:
        return _is_quoted_secret(name, value) and not _VALIDATION_RULE.fullmatch(value)
    if not assignment["bare"]:
        return _is_quoted_secret(name, value)
    if _is_code(name, value, following=assignment.string[(end := assignment.end()) : end + 1]):
        return False
    if assignment[0].startswith("=>"):  # also an arrow function, as in `token => token.id`
        return _is_value_in_prose(name, value) and value.isalnum() and not value.isalpha()
    if assignment[0][0] == "=" and not assignment["gap"]:
        return is_secret_field(name, value)
    return _is_value_in_prose(name, value)


def _is_placeholder(name: str, value: str) -> bool:
    return (
        bool(_PLACEHOLDER.fullmatch(value))
        or MARKER_START in value
        or normalize_name(value) in normalize_name(name)
    )


def _is_quoted_secret(name: str, value: str) -> bool:
    is_sentence = " " in value and (name.lower() in value.lower() or name.lower() == "secret")
    return not is_sentence and is_secret_field(name, value)


def _is_value_in_prose(name: str, value: str) -> bool:
    """Not in "Reset your password: https://…" or "The secret: 30-minute walks"."""
    is_ambiguous = name.lower() in (*AMBIGUOUS_NAMES, "secret", "secrets", "pass", "auth")
    min_length = 16 if is_ambiguous else 6
    return len(value) >= min_length and is_distinctive(value) and not _ADDRESS.fullmatch(value)


def _is_password_name(name: str) -> bool:
    return "pass" in name.lower() or "pwd" in name.lower()


def _is_code(name: str, value: str, following: str) -> bool:
    """`token = fetch()`, `api_key=settings.key`, `pwd=args[1]` or `password=userPassword`."""
    if _CODE.fullmatch(value) or (following == "[" and value.isidentifier()):
        return True
    if not value.isalpha():
        return False
    is_argument = following in (",", ")") and len(value) < 16
    is_password = _is_password_name(name)  # may be one word
    return (is_argument and not is_password) or (is_secret_name(value) and not value.islower())
