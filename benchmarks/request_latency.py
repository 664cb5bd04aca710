"""What background judging adds to the latency of a request, beside `enabled=False`.

    python -m benchmarks.request_latency [--rate 200] [--seconds 10] [--rounds 3]

A request is one observed RAG turn that makes 20 system calls, each of which releases the GIL.
Latency counts from the time at which the request was due, so it includes the wait for the GIL.
"""

import argparse
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

from evalr_tracing import configure, flush, observe, stats, update_current_span

WORDS = ("order", "refund", "frame", "warranty", "invoice", "policy", "wheel", "member", "courier")
SENTENCE = "Our {} team checks the {} within {} days, and then mails the {} with a note on the {}."
WARM_UP_SECONDS = 3
MODES = {"disabled": {"enabled": False}, "record_only": {"record_only": True}, "judged": {}}


def build_text(rng, sentence_count):
    words = (rng.sample(WORDS, 4) for _ in range(sentence_count))
    return " ".join(SENTENCE.format(a, b, rng.randint(2, 9), c, d) for a, b, c, d in words)


def measure_latency(mode, rate, seconds):
    configure(**MODES[mode])
    rng, (sender, receiver) = random.Random(0), socket.socketpair()
    cases = [(build_text(rng, 5), [build_text(rng, 6) for _ in range(5)]) for _ in range(500)]

    @observe(metric_collection="rag")
    def serve_request(output, passages):
        for _ in range(10):
            sender.send(b"x")
            receiver.recv(1)
        update_current_span(input="When is my refund?", output=output, retrieval_context=passages)

    latencies, started = [], time.monotonic()
    for index in range(rate * (WARM_UP_SECONDS + seconds)):
        due = started + index / rate
        time.sleep(max(0, due - time.monotonic()))
        serve_request(*cases[index % len(cases)])
        latencies.append((time.monotonic() - due) * 1000)
    pending_count = stats().pending
    assert flush()
    percentiles = quantiles(latencies[rate * WARM_UP_SECONDS :], n=100)
    return percentiles[49], percentiles[98], pending_count


def run_mode(mode, options):
    arguments = [f"--mode={mode}", f"--rate={options.rate}", f"--seconds={options.seconds}"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", __spec__.name, *arguments]
        return json.loads(subprocess.check_output(command, cwd=directory, env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rate", type=int, default=200, help="requests a second")
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--mode", choices=MODES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.mode:
        print(json.dumps(measure_latency(options.mode, options.rate, options.seconds)))
        return
    rounds = [{mode: run_mode(mode, options) for mode in MODES} for _ in range(options.rounds)]
    print(f"{options.rate} requests a second, median of {options.rounds} rounds")
    print(f"{'':12}{'p50 ms':>8}{'p99 ms':>8}{'pending at the end':>20}")
    for mode in MODES:
        p50, p99, pending_count = (median(r[mode][i] for r in rounds) for i in range(3))
        print(f"{mode:12}{p50:8.2f}{p99:8.2f}{pending_count:20.0f}")


if __name__ == "__main__":
    main()
