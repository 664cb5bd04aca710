"""Agreement statistics, checked against independently computed values."""

import random
from statistics import NormalDist

import pytest

from evalr_tracing.cli.agreement import LabelledResult, compute_agreement


def build_cases(good, bad, threshold=0.5):
    classes = ((True, good), (False, bad))
    return [LabelledResult(label, v, v >= threshold) for label, values in classes for v in values]


def test_roc_auc_counts_ordered_pairs_and_half_of_the_ties():
    result = compute_agreement(build_cases(good=[0.9, 0.6, 0.4], bad=[0.4, 0.1]))
    assert result.roc_auc.value == pytest.approx(5.5 / 6)
    assert result.balanced_accuracy.value == pytest.approx((2 / 3 + 1) / 2)


def test_best_threshold_reproduces_its_reported_accuracy():
    good, bad = [0.9, 0.7004, 0.3], [0.7001, 0.7, 0.6, 0.1]
    result = compute_agreement(build_cases(good, bad))
    assert 0.7001 < result.best_threshold <= 0.7004
    at_best = compute_agreement(build_cases(good, bad, result.best_threshold))
    assert at_best.balanced_accuracy.value == pytest.approx(result.accuracy_at_best)


def test_small_perfect_sample_has_a_wide_interval():
    result = compute_agreement(build_cases(good=[1, 1, 1], bad=[0, 0, 0]))
    assert result.roc_auc.value == result.balanced_accuracy.value == 1
    assert max(result.roc_auc.low, result.balanced_accuracy.low) < 0.7


def test_one_label_class_has_no_agreement():
    assert compute_agreement(build_cases(good=[1, 0], bad=[])) is None


def test_intervals_have_95_percent_coverage():
    rng, trials = random.Random(1), 300
    area, accuracy = NormalDist().cdf(1 / 2**0.5), NormalDist().cdf(0.5)
    result = [
        compute_agreement(
            build_cases([rng.gauss(1, 1) for _ in range(40)], [rng.gauss(0, 1) for _ in range(25)])
        )
        for _ in range(trials)
    ]
    areas = sum(estimate.roc_auc.low <= area <= estimate.roc_auc.high for estimate in result)
    rates = sum(
        estimate.balanced_accuracy.low <= accuracy <= estimate.balanced_accuracy.high
        for estimate in result
    )
    assert 0.92 <= areas / trials <= 0.98
    assert 0.92 <= rates / trials <= 0.98
