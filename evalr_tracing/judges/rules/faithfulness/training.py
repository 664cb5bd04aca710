"""Train the model's classifiers with LightGBM, which the `train` extra installs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import lightgbm  # type: ignore[import-not-found, unused-ignore]
import numpy as np

from evalr_tracing.judges.rules.faithfulness.calibration import ScoredReply, fit_pooling
from evalr_tracing.judges.rules.faithfulness.examples import LabelledReply
from evalr_tracing.judges.rules.faithfulness.model import (
    FaithfulnessModel,
    Features,
    Pooling,
    Tree,
    TreeEnsemble,
)
from evalr_tracing.judges.rules.faithfulness.plain_errors import PLAIN_ERROR_FEATURES

# A higher value of any other feature can only make a fault more probable.
_UNCONSTRAINED_FEATURES = frozenset(
    {"term_count", "claim_count", "position", "is_list_item", "is_cited", "has_records"}
)
# These tell the plain-error classifier how closely the claim copies its source.
_CONTEXT_FEATURES = (
    "uncovered_by_1",
    "new_bigram_share",
    "new_bigrams",
    "new_terms",
    "has_records",
)
_TOTAL_WEIGHT = 7_000  # the regularization below is relative to this
_SHARED_PARAMETERS = {
    "objective": "cross_entropy",
    "feature_fraction": 0.5,
    "max_bin": 31,
    "deterministic": True,
    "force_row_wise": True,
    "num_threads": 1,
    "verbose": -1,
}
_WORDING_PARAMETERS = {
    "num_iterations": 60,
    "num_leaves": 8,
    "learning_rate": 0.15,
    "min_data_in_leaf": 30,
    "lambda_l2": 10,
}
_PLAIN_ERROR_PARAMETERS = {
    "num_iterations": 90,
    "num_leaves": 8,
    "learning_rate": 0.3,
    "min_data_in_leaf": 10,
    "lambda_l2": 2,
}


class _Row(NamedTuple):
    features: Features
    target: float  # the probability of a fault
    weight: float


def fit_model(
    replies: Sequence[LabelledReply], edits: Sequence[LabelledReply]
) -> FaithfulnessModel:
    """Fit a model to `replies` that people labelled, and to `edits` that have one plain error.

    The weights of `replies` set the share of unfaithful ones that the model expects. The weights of
    `edits`, relative to those, set how many false alarms one more detected plain error is worth.
    """
    scale = _TOTAL_WEIGHT / sum(reply.weight for reply in replies)
    replies, edits = (
        [replace(reply, weight=scale * reply.weight) for reply in group]
        for group in (replies, edits)
    )
    model = FaithfulnessModel(
        _fit_wording(replies),
        _fit_plain_errors(replies, edits),
        Pooling(),
        _estimate_no_claim_probability(replies),
    )
    scored = [
        ScoredReply([model.predict_claim(c.features) for c in r.claims], r.is_faithful, r.weight)
        for r in replies
    ]
    return replace(model, pooling=fit_pooling(scored))


def _fit_wording(replies: Sequence[LabelledReply]) -> TreeEnsemble:
    """Fit by expectation-maximization, because some labels do not say which claim is the fault."""
    ensemble = None
    for _ in range(2):
        rows = [row for reply in replies for row in _build_wording_rows(reply, ensemble)]
        names = list(rows[0].features)
        increasing = set(names) - _UNCONSTRAINED_FEATURES
        ensemble = _fit_ensemble(rows, names, increasing, _WORDING_PARAMETERS)
    assert ensemble is not None
    return ensemble


def _build_wording_rows(reply: LabelledReply, ensemble: TreeEnsemble | None) -> list[_Row]:
    claims = reply.claims
    if all(claim.is_fault is not None for claim in claims):
        targets = [float(bool(claim.is_fault)) for claim in claims]
    else:  # the probability of each claim's fault, given that there is at least one
        priors = [ensemble.predict_probability(c.features) if ensemble else 0.9 for c in claims]
        targets = [min(1, (1 - prior) / (1 - math.prod(priors))) for prior in priors]
    return [
        _Row(c.features, target, reply.weight) for c, target in zip(claims, targets, strict=True)
    ]


def _fit_plain_errors(
    replies: Sequence[LabelledReply], edits: Sequence[LabelledReply]
) -> TreeEnsemble:
    rows = [
        *(_Row(c.features, 0, r.weight) for r in replies if r.is_faithful for c in r.claims),
        *(_Row(c.features, 1, r.weight) for r in edits for c in r.claims if c.is_fault),
    ]
    # An edit that no feature indicates would only teach the classifier to distrust close copies.
    rows = [r for r in rows if not r.target or any(r.features[n] for n in PLAIN_ERROR_FEATURES)]
    names = [*PLAIN_ERROR_FEATURES, *_CONTEXT_FEATURES]
    return _fit_ensemble(rows, names, set(PLAIN_ERROR_FEATURES), _PLAIN_ERROR_PARAMETERS)


def _estimate_no_claim_probability(replies: Sequence[LabelledReply]) -> float:
    faults = [
        sentence.is_fault
        for reply in replies
        for sentence in reply.sentences
        if not sentence.features and sentence.is_fault is not None
    ]
    return round(max(0.5, (faults.count(False) + 1) / (len(faults) + 2)), 3)


def _fit_ensemble(
    rows: Sequence[_Row], names: list[str], increasing: set[str], parameters: dict[str, Any]
) -> TreeEnsemble:
    dataset = lightgbm.Dataset(
        np.array([[row.features[name] for name in names] for row in rows], dtype=float),
        np.array([row.target for row in rows], dtype=float),
        weight=np.array([row.weight for row in rows]),
    )
    constraints = {"monotone_constraints": [int(name in increasing) for name in names]}
    booster = lightgbm.train(_SHARED_PARAMETERS | parameters | constraints, dataset)
    trees = booster.dump_model()["tree_info"]
    return TreeEnsemble(names, [_convert_tree(tree["tree_structure"]) for tree in trees])


def _convert_tree(node: dict[str, Any]) -> Tree:
    if "leaf_value" in node:
        return float(round(node["leaf_value"], 4))
    children = [_convert_tree(node[side]) for side in ("left_child", "right_child")]
    return [node["split_feature"], round(node["threshold"], 5), *children]
