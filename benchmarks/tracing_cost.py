"""What `@observe` costs beside logfire, langfuse and deepeval, in CPU time.

    python -m benchmarks.tracing_cost --peer logfire=PYTHON --peer langfuse=PYTHON ...

Each contender is a process in its own venv. They alternate by round, and export to a server on
loopback. A round counts only if every span arrived, at that server or in the store.
"""

import argparse
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from math import prod
from pathlib import Path
from statistics import median

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks import tracing_sides
from benchmarks.tracing_sides import WORKLOADS
from tests.support.otlp_server import OtlpServer

MODES = ("exporting", "storing", "unsampled")
PARTS = ("turn", "workloads", "stream", "import", "memory")
# The bare package, then what it takes to decorate a function and set a test case.
IMPORTS = {
    "evalr_tracing": "from evalr_tracing import LLMTestCase, observe, update_current_span",
    "logfire": "from logfire import instrument",
    "langfuse": "from langfuse import get_client, observe",
    "deepeval": "from deepeval.tracing import observe, update_current_span; "
    "from deepeval.test_case import LLMTestCase",
}
QUIET_ENVIRONMENT = {
    "DEEPEVAL_TELEMETRY_OPT_OUT": "1",
    "DEEPEVAL_UPDATE_WARNING_OPT_IN": "0",
    "CONFIDENT_TRACE_VERBOSE": "0",
}


class Collector(OtlpServer):
    """Counts the spans that it receives."""

    def __init__(self):
        super().__init__()
        self.counts = []

    def answer(self, path, headers, body):
        resources = ExportTraceServiceRequest.FromString(body).resource_spans
        self.counts += [len(scope.spans) for each in resources for scope in each.scope_spans]
        return 200, None, {}


class Contender:
    def __init__(self, name, python, stack):
        self.name = name
        self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._collector = stack.enter_context(Collector())
        self._process = subprocess.Popen(
            [python, tracing_sides.__file__, name, self._collector.url],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=self._directory,
            env=build_environment(),
        )
        stack.enter_context(self._process)

    def send_request(self, *request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline() or sys.exit(f"{self.name} stopped."))

    def measure(self, workload, spans):
        before = self.count_delivered_spans()
        figures = self.send_request(workload)
        expected = 0 if self.name == "unsampled" else spans
        if (delivered_count := self.count_delivered_spans() - before) != expected:
            sys.exit(
                f"{self.name} delivered {delivered_count} of {expected} spans of {workload!r}."
            )
        return figures

    def count_delivered_spans(self):
        stored = 0
        for store in self._directory.glob(".evalr/*.db"):
            with closing(sqlite3.connect(store)) as db:
                (stored,) = db.execute("SELECT count(*) FROM evalr_spans").fetchone()
        return stored + sum(self._collector.counts)


def build_environment():
    """With no setting that could point a library anywhere but at loopback."""
    return QUIET_ENVIRONMENT | {
        name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ
    }


def compare_workload(contenders, workload, spans, rounds, columns=("app's thread", "process")):
    """Print each contender's medians, and our speed-up over the best peer in each column."""
    samples = [
        [contender.measure(workload, spans) for contender in contenders] for _ in range(rounds + 1)
    ]
    medians = {
        contender.name: [median(column) for column in zip(*figures[1:], strict=True)]  # 0 warms up
        for contender, figures in zip(contenders, zip(*samples, strict=True), strict=True)
    }
    print_table(f"{workload}, CPU µs", columns, medians, own_names=(*MODES, "floor"))


def print_table(title, columns, rows, own_names):
    peers = [figures for name, figures in rows.items() if name not in own_names]
    best = [min(column) for column in zip(*peers, strict=True)]
    print(f"\n{title:34}" + "".join(f"{column:>16}{'':9}" for column in columns))
    for name, figures in rows.items():
        cells = ""
        for n, figure in enumerate(figures):
            ratio = f"{best[n] / figure:.1f}x" if best and name in own_names else ""
            cells += f"{figure:16,.{2 if figure < 10 else 0}f}{ratio:>9}"
        print(f"  {name:32}{cells}", flush=True)


def measure_cpu_milliseconds(python, statement, setup="pass"):
    """In a new process, which may write byte code, so that only its first run compiles any."""
    program = f"import time; {setup}; t = time.thread_time(); {statement}; "
    program += "print(1e3 * (time.thread_time() - t))"
    with tempfile.TemporaryDirectory() as directory:
        output = subprocess.check_output(
            [python, "-c", program], cwd=directory, env=build_environment()
        )
    return float(output.split()[-1])


def compare_imports(peers, rounds):
    pythons = {"evalr_tracing": sys.executable, **peers}
    samples = {name: ([], []) for name in pythons}
    for _ in range(rounds + 1):
        for name, python in pythons.items():
            for times, statement in zip(
                samples[name], (f"import {name}", IMPORTS[name]), strict=True
            ):
                times.append(measure_cpu_milliseconds(python, statement))
    medians = {
        name: [median(times[1:]) for times in sample_pair] for name, sample_pair in samples.items()
    }
    print_table(
        "import, CPU ms", ("bare package", "ready to use"), medians, own_names=["evalr_tracing"]
    )
    ready = IMPORTS["evalr_tracing"]
    for label, statement, setup in [
        ("Decorating the first function", "observe(len)", ready),
        ("The first observed call", "observed('')", f"{ready}; observed = observe(len)"),
    ]:
        durations = [measure_cpu_milliseconds(sys.executable, statement, setup) for _ in range(3)]
        print(f"  {label} takes {median(durations):.1f} ms.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=PYTHON")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--turns", type=int, default=1_000_000, help="over which memory is watched")
    options = parser.parse_args()
    peers = {
        name: os.path.abspath(python) for name, python in (p.split("=", 1) for p in options.peer)
    }
    started, import_rounds = time.monotonic(), max(1, options.rounds // 2)
    with ExitStack() as stack:
        pythons = dict.fromkeys(MODES, sys.executable) | peers
        contenders = [Contender(name, python, stack) for name, python in pythons.items()]
        if "turn" in options.only:
            floor = Contender("floor", sys.executable, stack)
            compare_workload([*contenders, floor], "turn", prod(WORKLOADS["turn"]), options.rounds)
        for name in list(WORKLOADS)[1:] if "workloads" in options.only else ():
            compare_workload(contenders, name, prod(WORKLOADS[name]), options.rounds)
        if "stream" in options.only:
            compare_workload(contenders, "stream", 2, options.rounds, ("sync chunk", "async chunk"))
    if "import" in options.only:
        compare_imports(peers, import_rounds)
    if "memory" in options.only:
        with ExitStack() as stack:
            sizes = Contender("one in ten", sys.executable, stack).send_request(
                "memory", options.turns
            )
        print(f"\nResident MB after each tenth of {options.turns:,} turns, one in ten stored:")
        print("  " + " ".join(f"{size:.0f}" for size in sizes))
    print(f"\nEvery span was delivered. The run took {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    main()
