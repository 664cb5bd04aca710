"""Labelled replies, in the form that a model is fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass

from evalr_tracing._model.sentences import Span
from evalr_tracing.judges.rules.faithfulness.analysis import ReplyAnalysis
from evalr_tracing.judges.rules.faithfulness.model import Features


@dataclass(frozen=True, slots=True)
class LabelledSentence:
    features: Features  # empty if the sentence makes no claim
    is_fault: bool | None  # None if only the reply as a whole is labelled unfaithful


@dataclass(frozen=True, slots=True)
class LabelledReply:
    sentences: Sequence[LabelledSentence]
    is_faithful: bool
    weight: float = 1.0

    @property
    def claims(self) -> list[LabelledSentence]:
        return [sentence for sentence in self.sentences if sentence.features]


def label_reply(
    reply: ReplyAnalysis, is_faithful: bool, fault_spans: Sequence[Span] = (), weight: float = 1.0
) -> LabelledReply:
    """Label each sentence of `reply` by whether it overlaps one of `fault_spans`."""
    is_located = is_faithful or bool(fault_spans)
    sentences = [
        LabelledSentence(
            sentence.features,
            any(start < sentence.end and sentence.start < end for start, end in fault_spans)
            if is_located
            else None,
        )
        for sentence in reply.sentences
    ]
    return LabelledReply(sentences, is_faithful, weight)
