"""E-mail addresses, IP addresses, and passwords given in prose."""

import ipaddress
import re
from collections.abc import Iterator

from evalr_tracing._privacy.pii.identifier import (
    HEURISTIC_CONFIDENCE,
    VALIDATED_CONFIDENCE,
    Identifier,
    get_prefix,
    has_reference_label,
)
from evalr_tracing._privacy.secrets import is_distinctive

_DOMAIN = re.compile(r"@(?:[^\W_][\w-]{0,62}\.){1,6}(?!png|jpe?g|svg|gif|webp)[^\W\d_]{2,24}\b")
_MAILBOX = re.compile(r"\w[\w.+%'-]*$")
# A company's public mailboxes, and placeholders, belong to no person.
_ROLE_MAILBOX = re.compile(
    r"support|help(?:desk)?|info|contact|sales|billing|hello|team|service|privacy|security|legal"
    r"|press|returns|orders|feedback|careers|[ei]nquiries|customer.?(?:care|service|support)"
    r"|(?:no|do.?not).?reply|git|you|your.?(?:name|email)|name"
    r"|hr|it|admin|accounts|office|reception|bookings?|payroll|jobs|user(?:name)?|someone",
    re.IGNORECASE,
)
_LOGIN_PREFIXES = ("://", "ssh ", "sftp ")  # before an account on a server
_IPV4 = re.compile(r"\d(?<![\w.]\d)\d{0,2}(?:\.\d{1,3}){3}(?![\w/]|\.\d)")
_IPV6 = re.compile(r"(?<![\w:])[0-9a-fA-F]{4}(?::[0-9a-fA-F]{0,4}){2,7}(?![\w:/])")
_PUBLIC_DNS_SERVERS = {"8.8.8.8", "8.8.4.4", "1.1.1.1", "1.0.0.1", "9.9.9.9"}
_OWNER = re.compile(r"\b(?:ip|users?|customers?|client|visitor|logged|from|his|her|their|my)\b")
_PLACEHOLDER = re.compile(r"<.*>|\$.*|(?i:your)[_-].*")
_PASSWORD = re.compile(
    r"\b(?:password|passcode|passphrase|api key|pin)(?: code| number)? "
    r"(?:is(?: now)?|was|(?:has been |was )?(?:re)?set to):? "
    r"[\"'`*]{0,2}([^\s\"'`*\[]{3,99}[^\s\"'`*.,])",
    re.IGNORECASE,
)


def find_emails(text: str) -> Iterator[Identifier]:
    for domain in _DOMAIN.finditer(text):
        mailbox = _MAILBOX.search(text, max(0, domain.start() - 64), domain.start())
        if not mailbox or _ROLE_MAILBOX.fullmatch(mailbox[0]):
            continue
        if not get_prefix(text, mailbox.start()).endswith(_LOGIN_PREFIXES):
            yield Identifier(mailbox.start(), domain.end(), "email address", VALIDATED_CONFIDENCE)


def find_ip_addresses(text: str) -> Iterator[Identifier]:
    for match in [*_IPV4.finditer(text), *(_IPV6.finditer(text) if ":" in text else ())]:
        try:
            address = ipaddress.ip_address(match[0])
        except ValueError:
            continue
        prefix = get_prefix(text, match.start())
        is_version = len(match[0]) < 9 and not re.search(r"\bip", prefix)
        # A private address is configuration, unless the text names its owner.
        is_configuration = address.is_private and (
            match[0].endswith((".0", ".1")) or not _OWNER.search(prefix)
        )
        is_shared = address.is_loopback or address.is_reserved or match[0] in _PUBLIC_DNS_SERVERS
        if not (is_version or is_configuration or is_shared or has_reference_label(prefix)):
            yield Identifier(match.start(), match.end(), "IP address", HEURISTIC_CONFIDENCE)


def find_passwords(text: str) -> Iterator[Identifier]:
    for match in _PASSWORD.finditer(text):
        if _PLACEHOLDER.fullmatch(match[1]):
            continue
        if match[1].isdigit() or (is_distinctive(match[1]) and not match[1][0].isdigit()):
            yield Identifier(*match.span(1), "password", HEURISTIC_CONFIDENCE)
