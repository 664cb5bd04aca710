"""Run a command in this process."""

from typer.testing import CliRunner

from evalr_tracing.cli import app


def run_command(*words, input=None):
    """The result has `exit_code`, `stdout` and `stderr`. A `ConfigError` is raised."""
    return CliRunner().invoke(app, words, input=input, catch_exceptions=False)
