"""An end-to-end incident, with four server processes and the real commands."""

import json
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx2

from evalr_tracing.queries import History
from tests.conftest import ROOT
from tests.support.app import wait_until
from tests.support.dashboard import TOKEN, serve_dashboard
from tests.support.stored_commands import run_command
from tests.support.webhook import Webhook

APP = "tests.support.help_desk"
TOPICS = ("refund", "headphones", "warranty")


@contextmanager
def start_help_desk():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--workers=4", f"--fd={listener.fileno()}", "--log-level=warning"]
        server = subprocess.Popen(
            [sys.executable, "-m", "uvicorn", f"{APP}:app", *options],
            pass_fds=[listener.fileno()],
            env={**os.environ, "PYTHONPATH": str(ROOT)},
        )
        try:
            with create_client(f"http://127.0.0.1:{listener.getsockname()[1]}") as app_client:
                yield app_client
        finally:
            server.terminate()
            server.wait(30)


def create_client(address):
    """A new connection for each request, so that any worker may get it."""
    headers = {"connection": "close"}
    return httpx2.Client(base_url=address, headers=headers, timeout=60, trust_env=False)


def run_conversations(app_client, users):
    """Run one conversation for each user, and return the trace ids."""

    def run_conversation(user):
        ids = []
        for topic in TOPICS:
            parameters = {"question": f"What of my {topic}, asks {user}?", "chat": f"chat-{user}"}
            ids.append(app_client.post("/ask", params={**parameters, "user": user}).text.split()[0])
        app_client.post("/close", params={"chat": f"chat-{user}"}).raise_for_status()
        return ids

    with ThreadPoolExecutor(4) as pool:
        return {id for ids in pool.map(run_conversation, users) for id in ids}


def run_json_command(*arguments):
    return [json.loads(line) for line in run_command(*arguments, "--json").stdout.splitlines()]


def is_judged(count):
    with History() as history:
        return sum(one.count for one in history.summaries()) == count and not history.backlog()


def test_regression_is_alerted_diagnosed_and_exported(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    with Webhook() as webhook:
        monkeypatch.setenv("WEBHOOK", webhook.url)
        with start_help_desk() as app_client:
            faithful_ids = run_conversations(app_client, [f"early{n}" for n in range(6)])
            wait_until(lambda: is_judged(24))
            assert webhook.texts == []
            Path("regression").touch()
            unfaithful_ids = run_conversations(
                app_client, ["zacharias", *(f"late{n}" for n in range(5))]
            )
            rating = {"trace": min(faithful_ids), "helpful": False, "comment": "Too curt."}
            app_client.post("/rate", params=rating)
            wait_until(lambda: webhook.texts and is_judged(49))

            examples = re.findall(r"[0-9a-f]{32}", webhook.texts[0])
            assert examples
            assert set(examples) <= unfaithful_ids
            with serve_dashboard() as address, create_client(address) as browser:
                page = browser.get(
                    "/find", params={"id": examples[0], "token": TOKEN}, follow_redirects=True
                )
                assert re.search(r"<mark[^>]*>[^<]* 90 ", page.text)
                assert re.search(r"First chunk after</dt>\s*<dd>[\d.]+ m?s", page.text)
            tree = run_command("trace", examples[0]).stdout
            assert "is not supported" in tree
            assert "first chunk after" in tree
            assert "FAIL turn_faithfulness" in run_command("thread", "chat-zacharias").stdout
            failures = run_json_command("failures", "--metric", "faithfulness")
            assert {failure["trace_id"] for failure in failures} == unfaithful_ids
            [rated] = run_json_command("failures", "--metric", "helpful")
            assert (rated["reason"], rated["case"]["input"][:7]) == ("Too curt.", "What of")

            run_command("export", "set.jsonl", "--failures", "--metric", "faithfulness")
            judge_arguments = (
                "judge",
                "set.jsonl",
                "--metrics",
                "faithfulness",
                "--fail-under",
                "0.9",
            )
            assert run_command(*judge_arguments).exit_code == 1
            rows = map(json.loads, Path("set.jsonl").read_text().splitlines())
            corrected = (row | {"actual_output": row["retrieval_context"][0]} for row in rows)
            Path("set.jsonl").write_text("\n".join(map(json.dumps, corrected)))
            assert run_command(*judge_arguments).exit_code == 0

            rejudge_output = run_command("rejudge", "Style", APP, "--yes").stdout
            assert "max_evaluations=1000" in rejudge_output
            assert "Judged 36 of 36 cases: 36 scores, 0 failing" in rejudge_output

            [deletion] = run_json_command("forget", "--user", "zacharias")
            assert (deletion["traces"], deletion["complete"]) == (3, True)
            # Use a subprocess: closing the file here would release this process's locks on it.
            grep = subprocess.run(["grep", "-r", "zacharias", ".evalr"], check=False)
            assert grep.returncode == 1
        assert len(webhook.texts) == 1
