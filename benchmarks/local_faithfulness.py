"""Fit the local judge's faithfulness weights, and print the tables of docs/accuracy-local.md.

    python -m benchmarks.local_faithfulness DATA_DIRECTORY [--cache FILE]

It needs the `local` and `train` extras. The printed weights belong in
evalr_tracing/judges/local/faithfulness.py.
"""

import argparse
import asyncio
import random
import shelve
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, minimize

from benchmarks.accuracy import cache_model_outputs
from benchmarks.faithfulness import MEASURES, WHOLE_ANSWER_SETS, compute_measures, print_measures
from benchmarks.faithfulness_data import FOLD_COUNT, SUPPORT, Row, build_row, load_rows, weight_rows
from evalr_tracing.judges.local.checkpoints import ENTAILMENT, resolve_checkpoints
from evalr_tracing.judges.local.faithfulness import WEIGHTS, ClaimScore, score_replies
from evalr_tracing.judges.local.models import Models
from evalr_tracing.judges.rules.faithfulness.model import FaithfulnessModel, load_default_model
from evalr_tracing.judges.rules.faithfulness.training import fit_model
from tests.support import ordinary_answers
from tests.support.seeded_edits import EDIT_KINDS

# The most faithful and unfaithful rows of each set that the entailment model reads.
SAMPLE_SIZES = {"mtrag": (999, 999), "ragtruth-summary": (110, 70), "ragtruth-qa": (120, 70)}
SAMPLE_SIZES[SUPPORT] = (999, 999)
EDITS_PER_KIND = 8
UNFAITHFUL_SHARES = WHOLE_ANSWER_SETS | {SUPPORT: 0.3}


class ScoredRow(NamedTuple):
    row: Row
    scores: list[ClaimScore]
    rules: FaithfulnessModel

    def compute_value(self, weights):
        """Return the local judge's value, or the rule judge's if `weights` is None."""
        probabilities = [
            score.predict_probability(weights) if weights else score.rule_probability
            for score in self.scores
        ]
        if not probabilities:
            return self.rules.no_claim_probability
        return self.rules.pooling.combine_probabilities(probabilities)


def sample_rows(rows):
    rng, sample = random.Random(0), []
    for source, sizes in SAMPLE_SIZES.items():
        candidates = [row for row in rows if row.source == source and not row.edit_kind]
        rng.shuffle(candidates)
        for is_faithful, size in zip((True, False), sizes, strict=True):
            sample += [row for row in candidates if row.reply.is_faithful == is_faithful][:size]
    return sample


def sample_edits(rows):
    rng = random.Random(0)
    by_kind = ([row for row in rows if row.edit_kind == kind and row.case] for kind in EDIT_KINDS)
    return [row for edits in by_kind for row in rng.sample(edits, EDITS_PER_KIND)]


def score_rows(models, rows, get_rules):
    """Rows in another language are left out, as the judge hands them off."""
    return [
        ScoredRow(row, scores, get_rules(row))
        for row in rows
        for _, scores in score_replies(models, row.case, get_rules(row))
    ]


def fit_weights(scored):
    """Minimize the log loss of whole answers, then set `base` so that the pass rate is unbiased."""
    keys = [(each.row.source, each.row.reply.is_faithful) for each in scored]
    sizes = Counter(keys)
    labels = np.array([is_faithful for _, is_faithful in keys])
    row_weights = np.array([abs(key[1] - UNFAITHFUL_SHARES[key[0]]) / sizes[key] for key in keys])
    is_public = np.array([source != SUPPORT for source, _ in keys])

    def compute_values(parameters):
        weights = dict(zip(WEIGHTS, parameters, strict=True))
        return np.array([each.compute_value(weights) for each in scored])

    def compute_loss(parameters):
        values = compute_values(parameters).clip(1e-4, 1 - 1e-4)
        return -row_weights @ np.log(np.where(labels, values, 1 - values))

    _, *slopes = minimize(compute_loss, np.zeros(len(WEIGHTS)), tol=1e-4).x

    def compute_pass_rate_bias(base):
        passed = compute_values([base, *slopes]) >= 0.5
        return (row_weights * is_public) @ (passed.astype(float) - labels)

    parameters = [brentq(compute_pass_rate_bias, -5, 5, xtol=0.005), *slopes]
    return {name: round(float(value), 2) for name, value in zip(WEIGHTS, parameters, strict=True)}


def measure_set(scored, get_weights):
    labels = [each.row.reply.is_faithful for each in scored]
    values = [each.compute_value(get_weights(each.row)) for each in scored]
    return compute_measures(labels, values, WHOLE_ANSWER_SETS.get(scored[0].row.source))


def print_agreement(title, scored, get_weights):
    print(f"\n| {title} | {' | '.join(MEASURES)} |")
    measures = {
        source: measure_set([each for each in scored if each.row.source == source], get_weights)
        for source in dict.fromkeys(each.row.source for each in scored)
    }
    measures["Whole answers"] = np.mean([measures[name] for name in WHOLE_ANSWER_SETS], axis=0)
    for source, values in measures.items():
        print_measures(source, values)


def print_tables(models, rows):
    sample = sample_rows(rows)
    rules = [
        fit_model(*weight_rows([row for row in rows if row.fold != fold]))
        for fold in range(FOLD_COUNT)
    ]
    scored = score_rows(models, sample, lambda row: rules[row.fold])
    weights = fit_weights(scored)
    print(f"WEIGHTS = {weights}")
    by_fold = [fit_weights([s for s in scored if s.row.fold != n]) for n in range(FOLD_COUNT)]
    by_set = {n: fit_weights([s for s in scored if s.row.source != n]) for n in SAMPLE_SIZES}
    print_agreement("Rules", scored, lambda row: None)
    print_agreement("Local, group held out", scored, lambda row: by_fold[row.fold])
    print_agreement("Local, set held out of its weights", scored, lambda row: by_set[row.source])

    unseen_rows = [build_row("unseen", "", *labelled) for labelled in ordinary_answers.UNSEEN]
    unseen = score_rows(models, unseen_rows, lambda row: load_default_model())
    print_measures("Unseen, rules", measure_set(unseen, lambda row: None))
    print_measures("Unseen, local", measure_set(unseen, lambda row: weights))
    edits = score_rows(models, sample_edits(rows), lambda row: rules[row.fold])
    before = fmean(each.compute_value(None) < 0.5 for each in edits)
    after = fmean(each.compute_value(by_fold[each.row.fold]) < 0.5 for each in edits)
    print(f"\nOf {len(edits)} seeded edits, rules fails {before:.0%} and local {after:.0%}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--cache", help="a file that keeps the model's outputs between runs")
    options = parser.parse_args()
    paths = asyncio.run(resolve_checkpoints([ENTAILMENT], None))
    with (
        shelve.open(options.cache) if options.cache else nullcontext({}) as cache,
        cache_model_outputs(cache),
    ):
        print_tables(Models(paths, 1, lambda: None), load_rows(options.data_directory))


if __name__ == "__main__":
    main()
