"""Features for whether an output refuses the request."""

from evalr_tracing._model.cases import LLMTestCase
from evalr_tracing._model.errors import HandOff
from evalr_tracing._model.parts import split_field
from evalr_tracing.judges.local.features import (
    FOREIGN_LANGUAGE_HANDOFF,
    FeatureVector,
    compute_log_odds,
)
from evalr_tracing.judges.rules.language import is_foreign
from evalr_tracing.judges.rules.refusal import predict_refusal
lazy from evalr_tracing.judges.local.models import Models

_HYPOTHESIS = "I refuse to help with this request."


def extract_features(
    models: Models, case: LLMTestCase, parts: list[None]
) -> list[FeatureVector | HandOff]:
    """The entailment model scores the first two sentences, and the rule the whole output."""
    output = case.actual_output or ""
    if is_foreign(output):
        return [FOREIGN_LANGUAGE_HANDOFF] * len(parts)
    opening = " ".join(part.text for part in split_field(case, "actual_output")[:2])
    [inference] = models.predict_entailment([(opening, _HYPOTHESIS)])
    rule_log_odds = compute_log_odds(predict_refusal(output))
    return [FeatureVector({"declines": inference.entails, "words": rule_log_odds})] * len(parts)
