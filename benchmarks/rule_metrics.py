"""Print the other metrics of docs/accuracy.md, and fit the weights of contextual relevancy.

    python -m benchmarks.rule_metrics DATA_DIRECTORY [--only NAME ...] [--development]

DATA_DIRECTORY holds the labelled sets that the page lists.
"""

import argparse
import asyncio
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks import reply_sets
from evalr_tracing import MetricCollection, metrics
from evalr_tracing._evaluation.collection_runner import run_collection
from evalr_tracing.judges import RuleJudge
from evalr_tracing.judges.rules import language, relevance

ASSUMED_FAILURE_RATE = 0.1
BENCHMARKS = {
    "refusal": (metrics.Refusal(), reply_sets.build_refusal_rows),
    "pii_leakage": (metrics.PIILeakage(), reply_sets.build_leak_rows),
    "repetition": (metrics.Repetition(), reply_sets.build_repetition_rows),
    "agent_loop_detection": (metrics.AgentLoopDetection(), reply_sets.build_loop_rows),
    "contextual_relevancy": (metrics.ContextualRelevancy(), reply_sets.build_relevancy_rows),
}


async def evaluate_rows(metric, rows):
    """Whether each row passes, or None if it has no score."""
    collection, judge = MetricCollection("Measured", [metric]), RuleJudge()
    outcomes = [(await run_collection(collection, row.case, judge))[metric.name] for row in rows]
    return [outcome[0].passed if isinstance(outcome, list) else None for outcome in outcomes]


def print_table_rows(name, rows, verdicts):
    failures_by_source = defaultdict(lambda: {True: [], False: [], None: []})
    for row, passed in zip(rows, verdicts, strict=True):
        failures_by_source[row.source][None if passed is None else row.good].append(not passed)
    for source, failures in failures_by_source.items():
        good, bad = failures[True], failures[False]
        cells = [f"{fmean(each):.1%} of {len(each):,}" if each else "" for each in (good, bad)]
        error = ""
        if good:
            failure_rate = ASSUMED_FAILURE_RATE if bad else 0
            reported = (1 - failure_rate) * fmean(good) + failure_rate * fmean(bad or [0])
            error = f"{100 * (failure_rate - reported):+.1f}"
        print(f"| {name} | {source} | {' | '.join(cells)} | {error} | {len(failures[None])} |")


def fit_relevance_weights(rows):
    """Logistic regression on passages. Each set weighs the same, and good rows twice the bad."""
    names = [name for name in relevance.WEIGHTS if name != "base"]
    row_counts = Counter((row.source, row.good) for row in rows)
    samples = [
        (
            [1, *map(relevance.extract_features(queries, passage).get, names)],
            row.good,
            (1 + row.good) / row_counts[row.source, row.good] / len(row.case.passages),
        )
        for row in rows
        if (queries := relevance.extract_queries(row.case.input))
        for passage in row.case.passages
    ]
    features, labels, sample_weights = map(np.array, zip(*samples, strict=True))
    weights, penalty = np.zeros(len(names) + 1), 0.005 * np.diag([0] + [1] * len(names))
    for _ in range(20):
        predictions = 1 / (1 + np.exp(-features @ weights))
        gradient = features.T @ (sample_weights * (labels - predictions)) - penalty @ weights
        hessian = (features.T * sample_weights * predictions * (1 - predictions)) @ features
        weights += np.linalg.solve(hessian + penalty, gradient)
    return dict(zip(["base", *names], weights.round(2).tolist(), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--only", nargs="+", choices=[*BENCHMARKS, "language"])
    parser.add_argument("--locale-directory", type=Path, default=Path("/usr/share/locale"))
    parser.add_argument(
        "--development", action="store_true", help="use the development half, and fit on it"
    )
    options = parser.parse_args()

    def select_half(rows):
        return [row for row in rows if row.is_held_out != options.development]

    print("| Metric | Set | False alarms | Recall | Pass-rate error | No score |")
    for name in options.only or [*BENCHMARKS, "language"]:
        if name == "language":
            rows = select_half(
                reply_sets.build_language_rows(options.data_directory, options.locale_directory)
            )
            verdicts = [not language.is_foreign(row.case) for row in rows]
        else:
            metric, build_rows = BENCHMARKS[name]
            rows = select_half(build_rows(options.data_directory))
            verdicts = asyncio.run(evaluate_rows(metric, rows))
        print_table_rows(name, rows, verdicts)
        if name == "contextual_relevancy" and options.development:
            print(f"relevance.WEIGHTS = {fit_relevance_weights(rows)}")


if __name__ == "__main__":
    main()
