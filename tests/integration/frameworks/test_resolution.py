"""Installing this package must not downgrade a framework."""

import re
import subprocess
import sys
import tomllib

import pytest

from tests.conftest import ROOT

DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
FRAMEWORKS = (
    *("anthropic", "crewai", "google-adk", "google-genai", "langchain", "langgraph"),
    *("llama-index-core", "openai", "openai-agents", "pydantic-ai-slim", "smolagents"),
    "strands-agents",
)


def resolve_version(package, *other_requirements):
    process = subprocess.run(
        [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--python", sys.executable, "-"],
        input="\n".join((*other_requirements, package)),
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return re.search(rf"^{package}==(\S+)", process.stdout, re.MULTILINE)[1]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_latest_release_resolves_with_our_dependencies(framework):
    assert resolve_version(framework, *DEPENDENCIES) == resolve_version(framework)
