import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalr_tracing._privacy.pii import find_identifiers, redact_text

IDENTIFIERS = [
    ("Write to {}.", "jo.o'neil+shop@mail.example.co.uk", "email address"),
    ("Schreiben Sie an {} bitte", "jürgen@bücher.de", "email address"),
    ("It is {}.", "+44 20 7946 0958", "phone number"),
    ("It is {}.", "+14155552671", "phone number"),
    ("Try {} tomorrow.", "(415) 555-2671", "phone number"),
    ("She is on {}.", "555-123-4567", "phone number"),
    ("She is on {}.", "020 7946 0958", "phone number"),
    ("His mobile is {}.", "9876543210", "phone number"),
    ("电话是{}。", "+86 138 0013 8000", "phone number"),
    ("We charged {}.", "4111 1111 1111 1111", "card number"),
    ("We charged {}.", "4111 1111\n1111 1111", "card number"),
    ("We charged {}, thanks.", "3782-822463-10005", "card number"),
    ("Card {} 12/27", "5555555555554444", "card number"),
    ("Card #{}", "5555555555554444", "card number"),
    ('{{"pan":{},"cvv":1}}', "4111111111111111", "card number"),
    ("7,{},12", "4111111111111111", "card number"),
    ("Pay {} from now on.", "DE89 3704 0044 0532 0130 00", "IBAN"),
    ("Pay {} when you can.", "BE68 5390 0754 7034", "IBAN"),
    ("Pay {}.", "gb82west12345698765432", "IBAN"),
    ("On file: {}.", "536-90-4399", "social security number"),
    ("Her SSN is {}.", "536904399", "social security number"),
    ("DNI {}", "12345678Z", "national ID number"),
    ("Tenho {}.", "390.533.447-05", "national ID number"),
    ("BSN: {}", "111222333", "national ID number"),
    ("National Insurance number: {}", "AB 12 34 56 C", "national ID number"),
    ("Your driver's license number is {}.", "D1234567", "driving licence number"),
    ("Passport no. {}", "533380006", "passport number"),
    ("Signed in from {}.", "81.2.69.142", "IP address"),
    ("Signed in from {} today.", "2a02:c7f:1234::8a2e:370", "IP address"),
    ("Sent to {} today.", "221B Baker Street, London", "street address"),
    ("Sent to {} today.", "1600 Pennsylvania Ave NW, Washington, DC 20500", "street address"),
    ("sent to {}.", "42 elm street", "street address"),
    ("Er wohnt in der {}.", "Hauptstraße 12, 10115 Berlin", "street address"),
    ("Elle habite au {}.", "12 rue de la Paix", "street address"),
    ("Your PIN is {}.", "4821", "password"),
]
NON_IDENTIFIERS = [
    "Your order 4111111111111111 has shipped.",
    "The card 4111 1111 1111 1112 fails its checksum.",
    "Order number: 415-555-2671.",
    "Ticket #12345678 was opened on 2026-03-05 at 10:30:15.",
    "Call us between 2026-03-05 and 05.04.2026.",
    "Update to version 10.2.14.301 or 1.2.3.4.",
    "The phone costs $1,299.00, or 1 299 000 in instalments.",
    "The phone sold 12500000 units.",
    "Contact us about order 123456789.",
    "Write to support@example.com or call 1-800-555-0199.",
    "Open http://127.0.0.1:8000 or your router at 192.168.1.1.",
    "Use logo@2x.png with react@18.2.0.",
    "Your card ending in 4242 expires in 12/27.",
    "DE89 3704 0044 0532 0130 01 is no IBAN.",
    "ISBN 978-0-306-40615-7 is out of print.",
    "It is a 5 minute drive, 2 miles down the road.",
    "In 2008 Wall Street crashed.",
    "The 2008 Wall Street crash hurt.",
    "You get 2 TB Google Drive storage.",
    "Your password is incorrect, and a password is 12-64 characters long.",
    "The id is 550e8400-e29b-41d4-a716-446655440000.",
    "Fees: 1,809,071 38 1957",
    "The sequence is 0 1 1 2 3 5 8 13 21.",
    "Pi is 3.14159265358979 and the time is 1767225600.",
    "Your IP address is shown in Step 2.",
]


@pytest.mark.parametrize(("template", "value", "kind"), IDENTIFIERS)
def test_identifier_is_replaced_by_its_kind(template, value, kind):
    assert redact_text(template.format(value)) == template.format(f"[{kind}]")


@pytest.mark.parametrize("text", NON_IDENTIFIERS)
def test_non_identifiers_are_unchanged(text):
    assert redact_text(text) == text


@pytest.mark.parametrize("separator", [" ", "\n", ", "])
@pytest.mark.parametrize("value", ["4111 1111 1111 1111", "415-555-2671", "536-90-4399"])
def test_every_identifier_in_a_list_is_replaced(value, separator):
    assert not any(map(str.isdigit, redact_text(separator.join([value] * 9))))


def test_key_is_replaced():
    key = "sk-" + "A1b2" * 8
    assert key not in redact_text(f"Use {key} to sign in.")


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from([v for _, v, _ in IDENTIFIERS]) | st.text(max_size=6), max_size=6))
def test_identifiers_are_ordered_and_disjoint(pieces):
    text = " ".join(pieces)
    offsets = [
        offset
        for identifier in find_identifiers(text)
        for offset in (identifier.start, identifier.end)
    ]
    assert [0, *offsets, len(text)] == sorted([0, *offsets, len(text)])


def test_text_without_identifiers_imports_no_validation_library():
    script = (
        "import sys; from evalr_tracing._privacy.pii import redact_text;"
        "redact_text('Sentence 2 says 30 days, $4.99 and 2026-03-05.');"
        "sys.exit('phonenumbers' in sys.modules or 'stdnum' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
