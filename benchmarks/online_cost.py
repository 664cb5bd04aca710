"""CPU cost of one trivial evaluation in a traced turn, compared with evalr and pydantic-evals.

    python -m benchmarks.online_cost --evalr PYTHON --pydantic-evals PYTHON

Each PYTHON is that of a venv with the same version of Python as this one, and

    pip install evalr==0.1.0 opentelemetry-sdk==1.46.2
    pip install pydantic-evals==2.85.0 opentelemetry-sdk==1.46.2

Each library runs one span for each turn, checks that the reply is not empty, and sends the score to
a counting sink. Timing stops when the last score has arrived, and the cost of the same turns
without evaluation is subtracted. Only this package also stores the score, and runs a sync function
in a thread. Without Logfire, pydantic-evals makes no span for the evaluation.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from pydantic import BaseModel

tracer = trace.get_tracer("application")
WARM_UP_TURNS = 200


class Thread(BaseModel):
    request: str
    reply: str


class Check(BaseModel):
    answered: bool


class CountingSink:
    count = 0

    async def record(self, scores):
        self.count += len(scores)

    async def submit(self, payload):  # pydantic-evals' name for it
        self.count += len(payload.results)


def check_reply(thread):
    return Check(answered=bool(thread.reply))


async def check_reply_async(thread):
    return check_reply(thread)


def build_thread(number):
    return Thread(request=f"Where is order {number}?", reply="It ships tomorrow.")


def build_baseline(sink, is_async):
    async def run_turn(number):
        with tracer.start_as_current_span("turn"):
            build_thread(number)
        sink.count += 1

    return run_turn, lambda: asyncio.sleep(0)


def build_submitting_turn(function_evaluator, online_evaluation, sink, is_async):
    evaluator = function_evaluator(
        check_reply_async if is_async else check_reply, verdict_type=Check
    )
    online = online_evaluation([evaluator], sinks=[sink])

    async def run_turn(number):
        with tracer.start_as_current_span("turn"):
            online.submit(build_thread(number), key=f"turn-{number}")

    return run_turn, online.drain


def build_evalr_tracing(sink, is_async):
    from evalr_tracing import FunctionEvaluator
    from evalr_tracing.online import OnlineEvaluation

    return build_submitting_turn(FunctionEvaluator, OnlineEvaluation, sink, is_async)


def build_evalr(sink, is_async):
    from evalr.core import FunctionEvaluator
    from evalr.online import OnlineEvaluation

    return build_submitting_turn(FunctionEvaluator, OnlineEvaluation, sink, is_async)


def build_pydantic_evals(sink, is_async):
    from pydantic_evals.evaluators import Evaluator
    from pydantic_evals.online import OnlineEvalConfig, OnlineEvaluator, wait_for_evaluations

    class Answered(Evaluator):
        def evaluate(self, ctx):
            return check_reply(ctx.output).answered

    class AsyncAnswered(Evaluator):
        async def evaluate(self, ctx):
            return check_reply(ctx.output).answered

    # It drops work beyond max_concurrency, 10 by default. Its decorator opens the turn's span.
    evaluator = OnlineEvaluator(
        evaluator=AsyncAnswered() if is_async else Answered(), max_concurrency=10**6
    )

    @OnlineEvalConfig(default_sink=sink, emit_otel_events=False).evaluate(evaluator)
    async def run_turn(number):
        return build_thread(number)

    return run_turn, wait_for_evaluations


LIBRARIES = {
    "baseline": build_baseline,
    "evalr_tracing": build_evalr_tracing,
    "evalr": build_evalr,
    "pydantic_evals": build_pydantic_evals,
}


async def measure_cpu_time(library, function, turns, rate):
    trace.set_tracer_provider(TracerProvider())
    sink = CountingSink()
    run_turn, finish = LIBRARIES[library](sink, function == "async")

    async def run_turns(numbers):
        for number in numbers:
            await run_turn(number)
            await asyncio.sleep(1 / rate if rate else 0)
        await finish()

    await run_turns(range(WARM_UP_TURNS))
    thread, process = time.thread_time(), time.process_time()
    await run_turns(range(WARM_UP_TURNS, WARM_UP_TURNS + turns))
    thread, process = time.thread_time() - thread, time.process_time() - process
    if sink.count != WARM_UP_TURNS + turns:
        sys.exit(f"{library} delivered {sink.count} of {WARM_UP_TURNS + turns} scores.")
    return [thread / turns * 1e6, process / turns * 1e6]


def run_subprocess(python, library, function, options):
    command = [python, str(Path(__file__).resolve()), "--library", library, "--function", function]
    command += ["--turns", str(options.turns), "--rate", str(options.rate)]
    with tempfile.TemporaryDirectory() as directory:
        return json.loads(subprocess.check_output(command, cwd=directory))


def compare_libraries(options):
    executables = {library: vars(options).get(library, sys.executable) for library in LIBRARIES}
    pythons = {
        library: os.path.abspath(python) for library, python in executables.items() if python
    }
    versions = {subprocess.check_output([python, "-V"], text=True) for python in pythons.values()}
    if len(versions) > 1:
        sys.exit(f"Use one version of Python for all libraries, not {sorted(versions)}.")
    pace = f"{options.rate:g} a second" if options.rate else "back to back"
    print(f"{versions.pop().strip()}, {options.turns} turns {pace}, median of {options.rounds}")
    print(f"{'microseconds for each turn':32}{'application thread':>20}{'whole process':>16}")
    for function in ("async", "sync"):
        rounds = [
            {
                library: run_subprocess(python, library, function, options)
                for library, python in pythons.items()
            }
            for _ in range(options.rounds)
        ]
        for library in list(pythons)[1:]:
            thread, process = (
                median(r[library][i] - r["baseline"][i] for r in rounds) for i in (0, 1)
            )
            print(f"{f'{library}, {function} function':32}{thread:20.1f}{process:16.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--evalr", metavar="PYTHON")
    parser.add_argument("--pydantic-evals", metavar="PYTHON")
    parser.add_argument("--turns", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rate", type=float, default=0, help="turns a second; 0 is back to back")
    parser.add_argument("--library", choices=LIBRARIES, help=argparse.SUPPRESS)
    parser.add_argument("--function", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.library:
        measurement = measure_cpu_time(
            options.library, options.function, options.turns, options.rate
        )
        print(json.dumps(asyncio.run(measurement)))
    else:
        compare_libraries(options)


if __name__ == "__main__":
    main()
