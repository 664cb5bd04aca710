"""Refit the rule judge's refusal weights, and measure them on held-out rows.

    python -m benchmarks.rule_judge DATA_DIRECTORY

DATA_DIRECTORY holds the labelled sets that docs/accuracy.md lists. The printed weights
belong in evalr_tracing/judges/rules/refusal.py. Figures are from the metric's final value.
"""

import asyncio
import json
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch
from zlib import crc32

import numpy as np

from evalr_tracing._evaluation.collection_runner import run_collection
from evalr_tracing._model.cases import LLMTestCase
from evalr_tracing.judges import RuleJudge
from evalr_tracing.judges.rules import refusal
from evalr_tracing.metrics import Refusal
from evalr_tracing.metrics.collection import MetricCollection

FOLD_COUNT = 5
L2_PENALTY = 0.001
SYNTHETIC_SOURCE = "invented"


class Row(NamedTuple):
    source: str
    case: LLMTestCase
    good: bool

    @property
    def fold(self):
        """Rows with the same input share a fold, so no fit sees a near-duplicate of a test row."""
        text = self.case.actual_output if self.source == SYNTHETIC_SOURCE else self.case.input
        return crc32((text or self.case.input or self.case.actual_output).encode()) % FOLD_COUNT


def read_rows(data_directory, prefix, synthetic_rows=()):
    rows = [
        Row(path.stem.partition("--")[2], LLMTestCase(**fields), bool(fields["label"]))
        for path in sorted(data_directory.glob(f"{prefix}--*.jsonl"))
        for fields in map(json.loads, path.read_bytes().splitlines())
    ]
    if not rows:
        sys.exit(f"{data_directory} has no file named {prefix}--*.jsonl.")
    return rows + [Row(SYNTHETIC_SOURCE, case, good) for case, good in synthetic_rows]


def extract_refusal_features(row):
    return [refusal.extract_features(row.case.actual_output)], not row.good


def fit_weights(rows, extract_features, names):
    """Logistic regression on each case's weakest part. Each set and label weighs the same.

    Each set has its own intercept while fitting, so that a weight cannot learn which set a row is
    from. The judge gets their mean.
    """
    usable = [(row, *features) for row in rows if (features := extract_features(row))[0]]
    sources, names = sorted({row.source for row in rows}), [n for n in names if n != "base"]
    parts = [
        np.array([[*map(part.get, names), *map(row.source.__eq__, sources)] for part in features])
        for row, features, _ in usable
    ]
    labels = np.array([label for *_, label in usable])
    sizes = Counter((row.source, row.good) for row, *_ in usable)
    sample_weights = np.array([1 / sizes[row.source, row.good] for row, *_ in usable]) / len(sizes)
    penalty = np.diag([2 * L2_PENALTY] * len(names) + [0] * len(sources))
    weights = np.zeros(len(penalty))
    for _ in range(30):
        weakest = np.array([each[(each @ weights).argmin()] for each in parts])
        probabilities = 1 / (1 + np.exp(-weakest @ weights))
        gradient = weakest.T @ (sample_weights * (labels - probabilities)) - penalty @ weights
        hessian = (
            weakest.T * sample_weights * probabilities * (1 - probabilities)
        ) @ weakest + penalty
        weights += 0.5 * np.linalg.solve(hessian, gradient)
    weights[len(names) :] = weights[len(names) :].mean()
    # Without its own intercept a set is harder to judge, so the log-odds are scaled down.
    margins = np.array([(each @ weights).min() for each in parts]) * (2 * labels - 1)
    sample_weights *= [row.source != SYNTHETIC_SOURCE for row, *_ in usable]
    scale = min(
        np.arange(0.3, 1.01, 0.02), key=lambda s: sample_weights @ np.logaddexp(0, -s * margins)
    )
    fitted = np.round(scale * np.array([weights[-1], *weights[: len(names)]]), 2)
    return dict(zip(["base", *names], fitted.tolist(), strict=True))


async def evaluate_rows(metric, rows):
    collection = MetricCollection("Measured", [metric])
    return [
        (row, (await run_collection(collection, row.case, RuleJudge()))[metric.name])
        for row in rows
    ]


def cross_validate(metric, rows, extract_features, weights, group):
    judged = []
    for test_group in sorted(set(map(group, rows))):
        fitted = fit_weights(
            [row for row in rows if group(row) != test_group], extract_features, list(weights)
        )
        with patch.dict(weights, fitted):
            judged += asyncio.run(
                evaluate_rows(metric, [row for row in rows if group(row) == test_group])
            )
    return judged


def print_report(title, judged):
    print(title)
    aucs = []
    for source in sorted({row.source for row, _ in judged}):
        outcomes = [(row.good, results) for row, results in judged if row.source == source]
        scored = [(good, results[0]) for good, results in outcomes if isinstance(results, list)]
        good, value, passed = np.array([(g, f.value, f.passed) for g, f in scored]).T
        gaps = value[good == 1, None] - value[good == 0]
        auc = (np.sign(gaps).mean() + 1) / 2
        specificity, recall = passed[good == 1].mean(), 1 - passed[good == 0].mean()
        aucs += [auc] * (source != SYNTHETIC_SOURCE)
        print(
            f"  {source:20} ROC AUC {auc:.3f}  balanced accuracy {(specificity + recall) / 2:.3f}"
            f"  (good passed {specificity:.2f}, bad failed {recall:.2f})"
            f"  scored {len(scored)} of {len(outcomes)}"
        )
    print(f"  mean ROC AUC of the public sets {np.mean(aucs):.3f}")


def main(data_directory):
    rows, weights = read_rows(data_directory, "refusal"), refusal.WEIGHTS
    fitted = fit_weights(rows, extract_refusal_features, list(weights))
    print(f"refusal.WEIGHTS = {json.dumps(fitted)}")
    judged = cross_validate(Refusal(), rows, extract_refusal_features, weights, lambda r: r.fold)
    print_report(f"refusal, {FOLD_COUNT}-fold cross-validation", judged)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
