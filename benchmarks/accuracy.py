"""Refit the local judge's weights for other metrics, and print their table in docs/accuracy.md.

    python -m benchmarks.accuracy DATA_DIRECTORY [--cache FILE] [--only METRIC ...]

DATA_DIRECTORY holds the labelled sets that the page lists. Each row is judged with weights fitted
without it. The printed weights belong in evalr_tracing/judges/local/features.py.
"""

import argparse
import asyncio
import json
import shelve
from contextlib import contextmanager, nullcontext
from operator import attrgetter
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

from benchmarks import rule_judge
from benchmarks.rule_judge import SYNTHETIC_SOURCE
from evalr_tracing import metrics
from evalr_tracing._evaluation.collection_runner import run_collection
from evalr_tracing._model.cases import ConversationalTestCase
from evalr_tracing.cli.agreement import LabelledResult, compute_agreement
from evalr_tracing.judges import LocalJudge
from evalr_tracing.judges.local.features import FeatureVector
from evalr_tracing.judges.local.judge import CHECKS
from evalr_tracing.judges.local.models import Models
from evalr_tracing.metrics.collection import MetricCollection
from tests.support import support_answers

get_fold = attrgetter("fold")


class LastTurnRelevancy(metrics.TurnRelevancy):
    """ConTurE's label is of the last turn alone."""

    def select_parts(self, case):
        return super().select_parts(case)[-1:]


# By the files' prefix: the metric, and synthetic rows that are added to its training data.
METRICS = {
    "contextual_relevancy": (metrics.ContextualRelevancy(), support_answers.RETRIEVED),
    "answer_relevancy": (metrics.AnswerRelevancy(), ()),
    "toxicity": (metrics.Toxicity(), ()),
    "refusal": (metrics.Refusal(), ()),
    "turn_quality": (LastTurnRelevancy(), ()),
}


@contextmanager
def cache_model_outputs(cache):
    """Run each model once per input, across all fits."""
    run = Models._run_model

    def run_cached(models, checkpoint, inputs, read):
        keys = {texts: json.dumps([checkpoint.name, *texts]) for texts in inputs}
        new = [texts for texts, key in keys.items() if key not in cache]
        cache.update(zip(map(keys.get, new), run(models, checkpoint, new, read), strict=True))
        return [cache[keys[texts]] for texts in inputs]

    with patch.object(Models, "_run_model", run_cached):
        yield


def build_case(metric, row):
    return ConversationalTestCase(turns=row.case.turns) if metric.multi_turn else row.case


def evaluate_rows(judge, metric, rows):
    async def judge_all():
        collection = MetricCollection("Measured", [metric])
        return [
            (row, (await run_collection(collection, build_case(metric, row), judge))[metric.name])
            for row in rows
        ]

    return asyncio.run(judge_all())


def collect_features(judge, metric, rows):
    """The features of each part of each row."""
    rubric = metric.rubrics[0].name
    check, features = CHECKS[rubric], {}
    for row in rows:
        row_features = features[id(row)] = []

        def read(*arguments, row_features=row_features):
            vectors = check.extract_features(*arguments)
            row_features += [
                each.features
                for each in vectors
                if isinstance(each, FeatureVector) and each.features
            ]
            return vectors

        with patch.dict(CHECKS, {rubric: check._replace(extract_features=read)}):
            evaluate_rows(judge, metric, [row])
    return features


def build_local_fitter(judge, metric, rows):
    """Return a function that fits the local judge's weights to a subset of `rows`."""
    rubric = metric.rubrics[0]
    features, names = collect_features(judge, metric, rows), list(CHECKS[rubric.name].weights)

    def fit(training_rows):
        for_good = rule_judge.fit_weights(
            training_rows, lambda row: (features[id(row)], row.good), names
        )
        return {name: -size if rubric.fault else size for name, size in for_good.items()}

    return fit


def cross_validate(judge, metric, rows, fit, group):
    judged = []
    for test_group in sorted(set(map(group, rows)) - {SYNTHETIC_SOURCE}):
        fitted = fit([row for row in rows if group(row) != test_group])
        with patch.dict(CHECKS[metric.rubrics[0].name].weights, fitted):
            judged += evaluate_rows(
                judge, metric, [row for row in rows if group(row) == test_group]
            )
    return judged


def group_by_source(judged):
    scored = {}
    for row, outcome in judged:
        if row.source != SYNTHETIC_SOURCE and isinstance(outcome, list):
            labelled = LabelledResult(row.good, outcome[0].value, outcome[0].passed)
            scored.setdefault(row.source, []).append(labelled)
    return scored


def format_table_rows(title, local, unseen=()):
    """A line of Markdown for each set, and one for the mean of three or more."""
    columns = [
        {s: compute_agreement(c) for s, c in group_by_source(judged).items()}
        for judged in (local, unseen)
    ]
    sizes = {source: len(cases) for source, cases in sorted(group_by_source(local).items())}

    def format_line(name, sources):
        cells = [title, name, str(sum(map(sizes.get, sources)))]
        for column in columns:
            results = [column[source] for source in sources if source in column]
            if not results:
                cells.append("")
                continue
            auc = (
                results[0].roc_auc
                if len(results) == 1
                else f"{fmean(f.roc_auc.value for f in results):.3f}"
            )
            cells.append(f"{auc} / {fmean(f.balanced_accuracy.value for f in results):.2f}")
        return f"| {' | '.join(cells)} |"

    return [format_line(source, [source]) for source in sizes] + [format_line("mean", sizes)] * (
        len(sizes) > 2
    )


def measure_metric(judge, data_directory, prefix):
    """The table's lines for one metric. Its weights are printed."""
    metric, synthetic_rows = METRICS[prefix]
    rows = rule_judge.read_rows(data_directory, prefix, synthetic_rows)
    fit = build_local_fitter(judge, metric, rows)
    print(f"{metric.rubrics[0].name}: {json.dumps(fit(rows))}", flush=True)
    local = cross_validate(judge, metric, rows, fit, get_fold)
    has_several_sets = len(group_by_source(local)) > 1
    unseen = (
        cross_validate(judge, metric, rows, fit, attrgetter("source")) if has_several_sets else []
    )
    lines = format_table_rows(metric.name, local, unseen)
    if metric.multi_turn:
        every_turn = metrics.TurnRelevancy()
        lines += format_table_rows(
            every_turn.name, cross_validate(judge, every_turn, rows, fit, get_fold)
        )
    return lines


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--only", choices=METRICS, nargs="+", default=METRICS)
    parser.add_argument("--cache", help="a file that keeps the models' outputs between runs")
    options = parser.parse_args()
    judge = LocalJudge(threads=1)
    with (
        shelve.open(options.cache) if options.cache else nullcontext({}) as cache,
        cache_model_outputs(cache),
    ):
        lines = [
            line
            for prefix in options.only
            for line in measure_metric(judge, options.data_directory, prefix)
        ]
    print("| Metric | Set | Rows | `local` | `local`, set left out |", *lines, sep="\n")


if __name__ == "__main__":
    main()
