"""The hint for an unknown name is a close match, or else the list of valid names."""

import pytest

from evalr_tracing._model.errors import suggest_name

KNOWN = ["threshold", "name", "production", "Preview", "prefix"]
ALL = "Choose from 'Preview', 'name', 'prefix', 'production', 'threshold'."


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("treshold", "Did you mean 'threshold'?"),
        ("preview", "Did you mean 'Preview'?"),
        ("prod", "Did you mean 'production'?"),
        ("pre", "Choose from 'Preview', 'prefix'."),
        ("truths_extraction_limit", ALL),
        ("n", ALL),
        ("", ALL),
    ],
)
def test_only_a_close_match_is_suggested(name, expected):
    assert suggest_name(name, KNOWN) == expected


def test_long_list_is_truncated_and_empty_list_is_reported():
    assert suggest_name("x", [f"tag{n:04}" for n in range(5000)]).endswith(
        "'tag0039' and 4,960 more."
    )
    assert suggest_name("x", []) == "None is defined."
