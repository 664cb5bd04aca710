"""The manual's examples run, its links resolve, and the example programs report their failures."""

import re
from pathlib import Path

import pytest

from evalr_tracing import configure
from evalr_tracing._runtime.settings import Settings
from tests.conftest import ROOT
from tests.support.app import read_table_rows

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def parametrize_pages(language):
    pages = [page for page in PAGES if extract_code_blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@parametrize_pages("python")
def test_python_blocks_of_a_page_run_as_one_program(page, python):
    python("\n".join(extract_code_blocks(page, "python")))


@parametrize_pages("toml")
def test_toml_blocks_are_valid_settings(page):
    for block in extract_code_blocks(page, "toml"):
        Path("evalr.toml").write_text(block)
        configure(enabled=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_and_anchors_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in slugs, f"{target}#{anchor}"


def test_readme_lists_every_page_and_settings_page_lists_every_setting():
    readme, settings = (ROOT / "README.md").read_text(), (ROOT / "docs/settings.md").read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert [name for name in Settings.model_fields if f"`{name}`" not in settings] == []


def test_support_agent_example_scores_all_levels_and_reports_its_failures(python):
    process = python((ROOT / "examples/support_agent.py").read_text(), COLUMNS="300")
    assert process.stderr == ""
    for expected_reason in (
        "free gift card",
        "warranty of 10 years",
        "email address",
        "repeats an earlier",
    ):
        assert expected_reason in " ".join(process.stdout.split())
    assert "sam.ortiz" not in process.stdout
    assert {row["level"] for row in read_table_rows("scores")} == {"span", "trace", "thread"}
    assert [row["passed"] for row in read_table_rows("scores")].count(False) == 5


def test_online_example_runs(python):
    assert python((ROOT / "examples/online_evaluation.py").read_text()).stdout
