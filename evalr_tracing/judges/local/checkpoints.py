"""The local judge's model checkpoints, and their download."""

import asyncio
import os
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

lazy import huggingface_hub

from evalr_tracing._model.errors import EvaluationError, JudgeUnavailableError, describe_error

# In seconds. After the timeout the case is retried later, so a slow download loses no case.
_DOWNLOAD_TIMEOUT = 20.0
_POLL_INTERVAL = 0.05
_RETRY_DELAY = 30.0


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A model on Hugging Face. Only safetensors are read, so none of its code ever runs."""

    name: str
    vocabulary: tuple[str, ...] = ("tokenizer.json",)
    loader: str = "AutoModelForSequenceClassification"

    @property
    def files(self) -> tuple[str, ...]:
        return ("config.json", "tokenizer_config.json", *self.vocabulary, "model.safetensors")


ENTAILMENT = Checkpoint("MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli")
RANKER = Checkpoint("cross-encoder/ms-marco-MiniLM-L6-v2")
READER = Checkpoint(
    "deepset/roberta-base-squad2", ("vocab.json", "merges.txt"), "AutoModelForQuestionAnswering"
)
EMBEDDER = Checkpoint("sentence-transformers/all-MiniLM-L6-v2", loader="AutoModel")
TOXICITY = Checkpoint("unitary/toxic-bert", ("vocab.txt",))

_downloads: dict[Checkpoint, Future[Path]] = {}
if hasattr(os, "register_at_fork"):  # a forked child has no download threads
    os.register_at_fork(after_in_child=_downloads.clear)


async def resolve_checkpoints(
    checkpoints: Iterable[Checkpoint], model_directory: Path | None
) -> dict[Checkpoint, Path]:
    """Each checkpoint's directory, in `model_directory` or else in the Hugging Face cache."""
    if model_directory:
        return {
            checkpoint: _find_in_directory(model_directory, checkpoint)
            for checkpoint in checkpoints
        }
    downloads = {checkpoint: _start_download(checkpoint) for checkpoint in checkpoints}
    deadline = monotonic() + _DOWNLOAD_TIMEOUT
    for checkpoint, download in downloads.items():
        # Polled, because a download outlives the evaluation and the event loop that started it.
        while not download.done():
            if monotonic() > deadline:
                cause = f"The local judge is still downloading {checkpoint.name}."
                raise JudgeUnavailableError(cause, retry_after=1, attempted=False)
            await asyncio.sleep(_POLL_INTERVAL)
        if error := download.exception():
            _downloads.pop(checkpoint, None)
            raise JudgeUnavailableError(
                f"The local judge could not download {checkpoint.name} ({describe_error(error)}). "
                "Without access to Hugging Face, use LocalJudge(folder=...).",
                retry_after=_RETRY_DELAY,
            )
    return {checkpoint: download.result() for checkpoint, download in downloads.items()}


def _find_in_directory(model_directory: Path, checkpoint: Checkpoint) -> Path:
    path = model_directory / checkpoint.name
    if missing := [name for name in checkpoint.files if not (path / name).is_file()]:
        raise EvaluationError(
            f"LocalJudge(folder=...) does not contain {checkpoint.name}. "
            f"Run: hf download {checkpoint.name} {' '.join(missing)} --local-dir {path}"
        )
    return path


def _start_download(checkpoint: Checkpoint) -> Future[Path]:
    """Start at most one download, in a daemon thread that cancellation does not stop."""
    future: Future[Path] = Future()
    download = _downloads.setdefault(checkpoint, future)
    if download is future:
        threading.Thread(
            target=_download_checkpoint, args=(checkpoint, future), daemon=True
        ).start()
    return download


def _download_checkpoint(checkpoint: Checkpoint, download: Future[Path]) -> None:
    try:

        def fetch_files(offline: bool) -> Path:
            name, files = checkpoint.name, checkpoint.files
            paths = [
                huggingface_hub.hf_hub_download(name, file, local_files_only=offline)
                for file in files
            ]
            return Path(paths[0]).parent

        # Cached files are never refreshed, so scores do not change with the upstream model.
        with suppress(FileNotFoundError):
            return download.set_result(fetch_files(offline=True))
        download.set_result(fetch_files(offline=False))
    except Exception as error:
        download.set_exception(error)
