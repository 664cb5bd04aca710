"""`nox` lints and runs the tests that need no server. `nox --list` shows the other sessions."""

import shutil
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.sessions = ["lint", "tests"]

ROOT = Path(__file__).parent
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
PYTEST = ("pytest", "pytest-timeout")
# Many tests start processes, each of which would otherwise compile every library anew.
COMPILE_BYTECODE = {"UV_COMPILE_BYTECODE": "1"}


def install_packages(session, *packages, group=None):
    group_packages = nox.project.dependency_groups(PROJECT, group) if group else ()
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    session.install(*packages, *group_packages, env=COMPILE_BYTECODE)


def create_venv(session, name, *packages):
    """Return the interpreter of a new venv, for a program whose dependencies must be isolated."""
    directory = Path(session.create_tmp(), name).absolute()
    session.install("uv")
    session.run(
        "uv", "venv", "--quiet", "--clear", "--python", f"{session.bin}/python", str(directory)
    )
    interpreter = str(directory / "bin" / "python")
    session.run(
        "uv", "pip", "install", "-q", "--python", interpreter, *packages, env=COMPILE_BYTECODE
    )
    return interpreter


def run_tests(session, *arguments):
    session.run("pytest", "-q", "-n", "3", *arguments, *session.posargs)


@nox.session
def lint(session):
    """ruff on all code, strict mypy on the source, and the layers."""
    install_packages(session, "-e", ".[all,train]", group="lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def tests(session):
    """The tests that need no server, and the examples in the docs."""
    install_packages(session, "-e", ".[all]", group="test")
    run_tests(session)


@nox.session(venv_backend="uv")
def lowest(session):
    """The same with the lowest version of each dependency that we declare."""
    install_packages(session, "--resolution=lowest-direct", "-e", ".[all]")
    install_packages(session, group="test")
    run_tests(session)


@nox.session(venv_backend="venv")
def package(session):
    """A wheel and a git URL each run the example outside the checkout, with no extras."""
    session.install(*PYTEST, "uv")
    session.run("pytest", "-q", "--noconftest", "tests/integration/package")


@nox.session
def services(session):
    """With servers. Needs: apt-get install postgresql redis-server pgbouncer."""
    install_packages(session, "-e", ".[all]", group="test")
    run_tests(session, "-m", "postgres")
    run_tests(session, "tests/integration/services")


@nox.session
def browser(session):
    """The dashboard in a real browser. Needs: apt-get install chromium."""
    install_packages(session, "-e", ".[dashboard]", *PYTEST, "playwright")
    session.run("pytest", "-q", "tests/integration/browser", *session.posargs)


@nox.session
def frameworks(session):
    """The latest agent frameworks and model clients, each with its own instrumentation."""
    libraries = (
        *("anthropic", "google-adk", "google-genai", "openai", "openai-agents"),
        *("langchain", "langchain-anthropic", "langchain-openai", "langgraph"),
        *("llama-index-core", "llama-index-llms-openai", "pydantic-ai-slim[openai]"),
        *("smolagents[openai]", "strands-agents[openai]"),
    )
    openinference = (
        *("anthropic", "google-adk", "google-genai", "langchain", "llama-index"),
        *("openai", "openai-agents", "smolagents"),
    )
    instrumentations = (
        "opentelemetry-instrumentation-anthropic",
        "opentelemetry-instrumentation-genai-openai",
        *(f"openinference-instrumentation-{name}" for name in openinference),
    )
    # Not precompiled: the tests import a small part of these packages.
    session.install("-e", ".", *PYTEST, "uv", *libraries, *instrumentations)
    tests = "tests/integration/frameworks"
    session.run("pytest", "-q", tests, f"--ignore={tests}/test_crewai.py", *session.posargs)


@nox.session(venv_backend="uv")
def crewai(session):
    """CrewAI, which needs an older `openai`. It declares Python < 3.14, which only uv ignores."""
    instrumentations = [f"openinference-instrumentation-{name}" for name in ("crewai", "openai")]
    session.install("-e", ".", *PYTEST, "crewai", *instrumentations)
    session.run("pytest", "-q", "tests/integration/frameworks/test_crewai.py", *session.posargs)


@nox.session
def providers(session):
    """The judges' wire formats and cloud identities against the providers' own libraries."""
    sdks = ("openai", "anthropic", "typesafe-sdk")
    install_packages(session, "-e", ".[azure,vertex,bedrock]", *PYTEST, *sdks)
    session.run("pytest", "-q", "tests/integration/providers", *session.posargs)


@nox.session
def vendors(session):
    """Each model SDK's responses and streams, from a server on loopback."""
    sdks = ("openai", "anthropic", "google-genai", "boto3", "litellm", "ollama", "mcp")
    wrappers = ("langchain-openai", "langchain-anthropic", "llama-index-llms-openai-like")
    install_packages(session, "-e", ".", *PYTEST, *sdks, *wrappers)
    session.run("pytest", "-q", "tests/integration/vendors", *session.posargs)


@nox.session
def deepeval(session):
    """deepeval's own metric objects in a collection."""
    install_packages(session, "-e", ".", *PYTEST, "deepeval")
    session.run("pytest", "-q", "tests/integration/deepeval", *session.posargs)


@nox.session
def phoenix(session):
    """Scores in a real Phoenix on loopback."""
    install_packages(
        session, "-e", ".", *PYTEST, "opentelemetry-exporter-otlp-proto-http", "psutil"
    )
    server = create_venv(session, "phoenix", "arize-phoenix==20.26.1", "opentelemetry-sdk<1.46")
    session.run(
        "pytest",
        "-q",
        "tests/integration/phoenix",
        *session.posargs,
        env={"PHOENIX_PYTHON": server},
    )


@nox.session
def local(session):
    """LocalJudge with its models, which it downloads."""
    session.install("-e", ".[local]", *PYTEST)  # not precompiled: PyTorch is large
    session.run("pytest", "-q", "tests/integration/local", *session.posargs)


@nox.session
def llama(session):
    """The wire formats against llama.cpp's server."""
    if not shutil.which("llama-server"):
        session.error("Put llama-server on PATH: micromamba install -c conda-forge llama.cpp")
    install_packages(session, "-e", ".", *PYTEST, "gguf", "safetensors", "huggingface_hub", "numpy")
    session.run("pytest", "-q", "tests/integration/llama", *session.posargs)


@nox.session
def bench(session):
    """Costs beside the peers, each in a venv of its own. `-- SAMPLES` adds the judge's cost."""
    exporter = "opentelemetry-exporter-otlp-proto-http"
    install_packages(session, ".", exporter)
    peers = {
        name: create_venv(session, name, name, "pydantic", exporter)
        for name in ("logfire", "langfuse", "deepeval")
    }
    run_benchmark(
        session, "tracing_cost", *(f"--peer={name}={path}" for name, path in peers.items())
    )
    for samples in session.posargs:
        run_benchmark(session, "judge_cost", samples, f"--deepeval-python={peers['deepeval']}")
    run_benchmark(session, "external_cost")
    run_benchmark(session, "engine")


@nox.session
def bench_online(session):
    """OnlineEvaluation beside evalr and pydantic-evals."""
    install_packages(session, ".")
    peers = [
        f"--{name}={create_venv(session, name, f'{name}=={version}', 'opentelemetry-sdk')}"
        for name, version in (("evalr", "0.1.0"), ("pydantic-evals", "2.85.0"))
    ]
    run_benchmark(session, "online_cost", *peers)


def run_benchmark(session, name, *arguments):
    session.run("python", "-m", f"benchmarks.{name}", *arguments)
