"""Parse a data file, or run `evalr-tracing judge` on it in this process."""

import io
import json
from pathlib import Path

from typer.testing import CliRunner

from evalr_tracing._datasets.reader import read_rows
from evalr_tracing.cli import app

PASSAGE = "Refunds take five working days."
FAITHFUL_ROW = {"input": "How long?", "actual_output": PASSAGE, "retrieval_context": [PASSAGE]}
UNFAITHFUL_ROW = FAITHFUL_ROW | {"actual_output": "Refunds take 90 working days."}


def join_lines(*rows):
    return "".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows)


def parse_rows(content, name="cases.csv"):
    data = content.encode() if isinstance(content, str) else content
    return list(read_rows(io.BufferedReader(io.BytesIO(data)), Path(name)))


def run_judge(content, *options, name="cases.jsonl", metrics="faithfulness"):
    """The result has `exit_code`, `stdout` and `stderr`. A `ConfigError` is raised."""
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    metric_options = ["--metrics", metrics] if metrics else []
    return CliRunner().invoke(
        app, ["judge", name, *metric_options, *options], catch_exceptions=False
    )


def run_judge_json(content, *options, **keywords):
    output = run_judge(content, "--json", *options, **keywords).stdout
    return [json.loads(line) for line in output.splitlines()]
