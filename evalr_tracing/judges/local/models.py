"""Load each model once, and run it in batches. This module imports PyTorch."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from evalr_tracing._privacy.masking import replace_lone_surrogates
from evalr_tracing.judges.local.checkpoints import (
    EMBEDDER,
    ENTAILMENT,
    RANKER,
    READER,
    TOXICITY,
    Checkpoint,
)
from evalr_tracing.judges.local.windows import split_halves

type Texts = tuple[str, ...]
type Pairs = Sequence[tuple[str, str]]
type OutputReader = Callable[[Any, Any], Any]  # (outputs, tokens) to one row for each input

_SYNC_LOAD_VARIABLE = "HF_DEACTIVATE_ASYNC_LOAD"
_MAX_INPUT_TOKENS = 512
_MAX_BATCH_TOKENS = 1024
_MAX_PADDING_TOKENS = 64  # more padding is slower than a separate batch


class Inference(NamedTuple):
    """The log-odds that a premise entails a hypothesis, and that it contradicts it."""

    entails: float
    contradicts: float


class Models:
    """Runs the models on texts. Not thread-safe."""

    def __init__(
        self, paths: Mapping[Checkpoint, Path], threads: int, before_batch: Callable[[], None]
    ) -> None:
        self._paths = paths
        self._before_batch = before_batch
        torch.set_num_threads(threads)

    def predict_entailment(self, premises_and_hypotheses: Pairs) -> list[Inference]:
        outputs = self._run_model(ENTAILMENT, premises_and_hypotheses, _read_entailment)
        return [Inference(*max(windows)) for windows in outputs]

    def predict_relevance(self, questions_and_texts: Pairs) -> list[float]:
        """The ranker's log-odds that each text is relevant to its question."""
        return self._predict_maximum(RANKER, questions_and_texts, _read_first_logit)

    def predict_answerability(self, questions_and_texts: Pairs) -> list[float]:
        """The log-odds that a span of each text answers its question."""
        return self._predict_maximum(READER, questions_and_texts, _read_best_span)

    def predict_toxicity(self, texts: Sequence[str]) -> list[float]:
        return self._predict_maximum(TOXICITY, [(text,) for text in texts], _read_first_logit)

    def compute_similarity(self, pairs: Pairs) -> list[float]:
        """The cosine similarity of each pair's embeddings."""
        texts = list(dict.fromkeys(text for pair in pairs for text in pair))
        outputs = self._run_model(EMBEDDER, [(text,) for text in texts], _read_embedding)
        embeddings = {
            text: torch.tensor(rows).mean(0) for text, rows in zip(texts, outputs, strict=True)
        }
        return [
            float(torch.cosine_similarity(embeddings[a], embeddings[b], dim=0)) for a, b in pairs
        ]

    def _predict_maximum(
        self, checkpoint: Checkpoint, inputs: Sequence[Texts], read_outputs: OutputReader
    ) -> list[float]:
        return [max(windows)[0] for windows in self._run_model(checkpoint, inputs, read_outputs)]

    def _run_model(
        self, checkpoint: Checkpoint, inputs: Sequence[Texts], read_outputs: OutputReader
    ) -> list[list[list[float]]]:
        """For each input, one output row for each of its windows."""
        if not inputs:
            return []
        tokenizer, model = _load_model(checkpoint, self._paths[checkpoint], _select_dtype())
        windows = {texts: dict(_split_to_fit(tokenizer, texts)) for texts in inputs}
        sizes = {window: size for each in windows.values() for window, size in each.items()}
        rows: dict[Texts, list[float]] = {}
        for batch in _build_batches(sizes):
            self._before_batch()
            tokens = tokenizer(
                *map(list, zip(*batch, strict=True)), padding=True, return_tensors="pt"
            )
            with torch.inference_mode():
                rows.update(zip(batch, read_outputs(model(**tokens), tokens).tolist(), strict=True))
        return [[rows[window] for window in windows[texts]] for texts in inputs]


@cache
def _select_dtype() -> Any:
    """bfloat16 is faster only on a CPU that has instructions for it."""
    capabilities: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    native = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return torch.bfloat16 if native else torch.float32


@cache
def _load_model(checkpoint: Checkpoint, path: Path, dtype: Any) -> tuple[Any, Any]:
    # "[SEP]" in a user's text stays text.
    tokenizer = transformers.AutoTokenizer.from_pretrained(path, split_special_tokens=True)
    loader = getattr(transformers, checkpoint.loader)
    with _disable_progress_and_threads():
        return tokenizer, loader.from_pretrained(path, dtype=dtype, use_safetensors=True)


@contextmanager
def _disable_progress_and_threads() -> Iterator[None]:
    """Transformers would print a progress bar and load in a thread pool, which fails at exit."""
    with ExitStack() as stack:
        if transformers.logging.is_progress_bar_enabled():
            transformers.logging.disable_progress_bar()
            stack.callback(transformers.logging.enable_progress_bar)
        if _SYNC_LOAD_VARIABLE not in os.environ:
            os.environ[_SYNC_LOAD_VARIABLE] = "1"
            stack.callback(os.environ.pop, _SYNC_LOAD_VARIABLE)
        yield


def _split_to_fit(tokenizer: Any, texts: Texts) -> Iterator[tuple[Texts, int]]:
    """Halve the longer text until each window fits, and yield each with its token count."""
    texts = tuple(map(replace_lone_surrogates, texts))
    size = len(tokenizer(*map(list, zip(texts)), verbose=False)["input_ids"][0])
    if size <= _MAX_INPUT_TOKENS:
        yield texts, size
        return
    longer = texts.index(max(texts, key=len))
    for half in split_halves(texts[longer]):
        yield from _split_to_fit(tokenizer, (*texts[:longer], half, *texts[longer + 1 :]))


def _build_batches(sizes: Mapping[Texts, int]) -> Iterator[list[Texts]]:
    """Batches of windows of similar length, longest first."""
    batch: list[Texts] = []
    for window in sorted(sizes, key=sizes.__getitem__, reverse=True):
        padded = sizes[batch[0]] * (len(batch) + 1) if batch else 0
        padding = padded - sum(sizes[each] for each in (*batch, window))
        if padded > _MAX_BATCH_TOKENS or padding > _MAX_PADDING_TOKENS:
            yield batch
            batch = []
        batch.append(window)
    yield batch


def _read_first_logit(outputs: Any, tokens: Any) -> Any:
    return outputs.logits[:, :1].float()


def _read_entailment(outputs: Any, tokens: Any) -> Any:
    entailed, neutral, contradicted = outputs.logits.float().unbind(1)
    return torch.stack(
        [entailed - neutral.logaddexp(contradicted), contradicted - neutral.logaddexp(entailed)], 1
    )


def _read_best_span(outputs: Any, tokens: Any) -> Any:
    """The best span of the text, against the first token, which stands for "no answer"."""
    starts, ends = outputs.start_logits.float(), outputs.end_logits.float()
    outside = torch.tensor([[side != 1 for side in each.sequence_ids] for each in tokens.encodings])
    spans = starts.masked_fill(outside, -20).cummax(1).values + ends.masked_fill(outside, -20)
    return (spans.amax(1) - starts[:, 0] - ends[:, 0])[:, None]


def _read_embedding(outputs: Any, tokens: Any) -> Any:
    summed = (outputs.last_hidden_state.float() * tokens["attention_mask"][..., None]).sum(1)
    return torch.nn.functional.normalize(summed, dim=1)
