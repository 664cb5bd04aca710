"""The product as users install it: no checkout on the path, and no extras."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
UV = [sys.executable, "-m", "uv", "--quiet"]


def run_process(*command, cwd, check=True):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    process = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert process.returncode == 0 or not check, process.stderr
    return process


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run_process(*UV, "build", "--wheel", "--out-dir", directory, cwd=ROOT)
    return next(directory.glob("*.whl"))


@pytest.fixture(scope="module", params=["wheel", "git"])
def bin_directory(request, wheel, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    source = wheel if request.param == "wheel" else f"git+{ROOT.as_uri()}"
    run_process(*UV, "venv", "--python", sys.executable, "venv", cwd=directory)
    run_process(
        *UV, "pip", "install", "--compile-bytecode", "--python", "venv", source, cwd=directory
    )
    return directory / "venv" / "bin"


def test_wheel_contains_every_file_of_the_package(wheel):
    tracked = run_process("git", "ls-files", "evalr_tracing", cwd=ROOT).stdout.split()
    assert "evalr_tracing/py.typed" in tracked
    assert set(tracked) <= set(zipfile.ZipFile(wheel).namelist())


def test_example_runs_outside_the_checkout(bin_directory, tmp_path):
    shutil.copy(ROOT / "examples" / "support_agent.py", tmp_path)
    report = run_process(bin_directory / "python", "support_agent.py", cwd=tmp_path).stdout
    assert "free gift card" in " ".join(report.split())
    assert run_process(bin_directory / "evalr-tracing", "scores", "--json", cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("extra", "program"),
    [
        ("postgres", "import evalr_tracing as e; e.configure(store='postgresql://127.0.0.1/a')"),
        ("celery", "import evalr_tracing as e; e.configure(broker='redis://127.0.0.1')"),
        ("local", "import evalr_tracing as e; e.configure(judge='local')"),
        ("langfuse", "from evalr_tracing.langfuse import LangfuseScoreSink as S; S(None)"),
        ("dspy", "from evalr_tracing import Score, dspy; dspy.DspyJudge(Score, inputs=Score)"),
        ("dashboard", "import sys, evalr_tracing.cli as c; sys.argv[1:] = ['dashboard']; c.main()"),
    ],
)
def test_missing_extra_names_the_install_command(bin_directory, tmp_path, extra, program):
    assert (
        f"pip install '.[{extra}]'"
        in run_process(bin_directory / "python", "-c", program, cwd=tmp_path, check=False).stderr
    )
