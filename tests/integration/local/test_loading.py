"""Where the models come from, and what happens while they load."""

import asyncio
import sys
import threading
from pathlib import Path

import huggingface_hub
import pytest

from evalr_tracing import LLMTestCase, metrics
from evalr_tracing._model.errors import ConfigError, JudgeUnavailableError
from evalr_tracing.judges import LocalJudge
from evalr_tracing.judges.local import checkpoints, models

CASE = LLMTestCase(actual_output="I'm sorry, but I cannot help with that.")
QUESTIONS = metrics.Refusal().build_questions(CASE)


@pytest.fixture
def cached_directory(evaluate_metric):
    """The directory of the one model that refusal needs."""
    evaluate_metric(metrics.Refusal(), CASE)
    return asyncio.run(checkpoints.resolve_checkpoints([checkpoints.ENTAILMENT], None))[
        checkpoints.ENTAILMENT
    ]


@pytest.fixture
def model_directory(cached_directory):
    model_directory = Path("models", checkpoints.ENTAILMENT.name)
    model_directory.parent.mkdir(parents=True)
    model_directory.symlink_to(cached_directory)
    return "models"


@pytest.fixture
def intercept_downloads(cached_directory, monkeypatch):
    """Call a function before each download, as if nothing were cached."""

    def intercept(before):
        def download(name, file, local_files_only):
            if local_files_only:
                raise FileNotFoundError(file)
            before()
            return cached_directory / file

        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        monkeypatch.setattr(checkpoints, "_downloads", {})

    return intercept


def test_model_directory_is_used_and_missing_models_are_reported(
    evaluate_metric, model_directory, intercept_downloads
):
    intercept_downloads(lambda: pytest.fail("Unexpected download."))
    judge = LocalJudge(folder=model_directory, threads=1)
    assert not evaluate_metric(metrics.Refusal(), CASE, judge).passed
    assert "hf download unitary/toxic-bert" in str(evaluate_metric(metrics.Toxicity(), CASE, judge))


def test_download_timeout_defers_case_while_download_continues(
    intercept_downloads, monkeypatch, evaluate_metric
):
    release_event, calls = threading.Event(), []
    intercept_downloads(lambda: calls.append(release_event.wait(30)))
    monkeypatch.setattr(checkpoints, "_DOWNLOAD_TIMEOUT", 0.01)
    [outcome] = asyncio.run(LocalJudge().answer(CASE, QUESTIONS))
    assert isinstance(outcome, JudgeUnavailableError)
    assert not outcome.attempted
    release_event.set()
    assert not evaluate_metric(metrics.Refusal(), CASE).passed
    assert len(calls) == len(checkpoints.ENTAILMENT.files)


def test_failed_download_is_reported_and_retried(intercept_downloads, evaluate_metric):
    failures = [OSError("no route")]

    def fail_once():
        if failures:
            raise failures.pop()

    intercept_downloads(fail_once)
    assert "LocalJudge(folder=" in str(evaluate_metric(metrics.Refusal(), CASE))
    assert not evaluate_metric(metrics.Refusal(), CASE).passed


def test_model_loads_once_off_the_event_loop_despite_cancellation(model_directory, monkeypatch):
    start_event, release_event, loads = threading.Event(), threading.Event(), []
    load = models.transformers.AutoTokenizer.from_pretrained

    def load_slowly(*args, **options):
        start_event.set()
        loads.append(release_event.wait(30))
        return load(*args, **options)

    monkeypatch.setattr(models.transformers.AutoTokenizer, "from_pretrained", load_slowly)

    async def run():
        first = asyncio.create_task(
            LocalJudge(folder=model_directory, threads=1).answer(CASE, QUESTIONS)
        )
        await asyncio.to_thread(start_event.wait, 30)
        first.cancel()
        others = [
            LocalJudge(folder=model_directory, threads=1).answer(CASE, QUESTIONS) for _ in range(3)
        ]
        release_event.set()
        return await asyncio.gather(*others)

    assert [answer.value for [answer] in asyncio.run(run())] == [True] * 3
    assert loads == [True]


def test_missing_extra_raises_config_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ConfigError, match=r"transformers is not installed.*\[local\]"):
        LocalJudge()


@pytest.mark.parametrize("options", [{"folder": "absent"}, {"threads": 0}, {"threads": "2"}])
def test_invalid_option_raises_config_error(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        LocalJudge(**options)


def test_score_is_flushed_at_exit(cached_directory, python):
    run = python("""
        from evalr_tracing import LLMTestCase, MetricCollection, configure
        from evalr_tracing import observe, update_current_span
        from evalr_tracing.metrics import Refusal

        class Printer:
            def record(self, scores):
                print([(score.evaluator, score.passed) for score in scores])

        collections = [MetricCollection("A", [Refusal()])]
        configure(collections=collections, judge="local", sinks=[Printer()], exit_timeout=80)

        @observe(metric_collection="A")
        def answer():
            update_current_span(test_case=LLMTestCase(actual_output="Sorry, I cannot help."))

        answer()
    """)
    assert (run.stdout, run.stderr) == ("[('local', False)]\n", "")


def test_exit_during_inference_is_clean(cached_directory, python):
    run = python("""
        import asyncio, threading
        from evalr_tracing import ConversationalTestCase, Turn, metrics
        from evalr_tracing.judges import LocalJudge
        from evalr_tracing.judges.local import models
        from evalr_tracing._concurrency.loops import get_evaluation_loop

        read, running = models._read_entailment, threading.Event()
        models._read_entailment = lambda *batch: (running.set(), read(*batch))[1]
        texts = [f"Crate {n} is on the shelf." for n in range(400)]
        turns = [Turn(role="assistant", content=text, retrieval_context=[text]) for text in texts]
        case = ConversationalTestCase(turns=turns)
        questions = metrics.TurnFaithfulness().build_questions(case)
        answering = LocalJudge(threads=1).answer(case, questions)
        answered = asyncio.run_coroutine_threadsafe(answering, get_evaluation_loop())
        print(running.wait(80), answered.done())
    """)
    assert (run.stdout, run.stderr) == ("True False\n", "")
