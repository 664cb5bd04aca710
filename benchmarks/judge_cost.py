"""Requests, characters and CPU for one evaluation, beside deepeval, against a loopback server.

    python -m benchmarks.judge_cost SAMPLES --deepeval-python PATH

SAMPLES holds rag-turn.json and conversation.json. Characters are those of the messages and of
the schema as compact JSON. CPU is the judging process's alone: the median, after a warm-up.
The server gives deepeval one short item for each list that it extracts, so a real model would
make its later prompts longer than they are here.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.request import urlopen

# Lazy, because deepeval's interpreter runs this file too.
lazy from evalr_tracing._evaluation.collection_runner import run_collection

MODEL = "gpt-4o-mini"
CRITERIA = "The answer is polite, and tells the customer exactly what to do next."
RAG = ("AnswerRelevancy", "Faithfulness", "ContextualRelevancy", "Bias", "Toxicity", "PIILeakage")
CONVERSATION = ("TurnRelevancy", "ConversationCompleteness", "KnowledgeRetention", "RoleAdherence")


def build_evalr_evaluation(url, sample):
    from evalr_tracing import metrics
    from evalr_tracing.judges import ChatJudge
    from evalr_tracing.metrics.collection import MetricCollection
    from evalr_tracing.test_case import ConversationalTestCase, LLMTestCase

    if "turns" in sample:
        case = ConversationalTestCase(**sample)
        selected_metrics = [getattr(metrics, name)() for name in CONVERSATION]
    else:
        case = LLMTestCase(**sample)
        selected_metrics = [
            *(getattr(metrics, name)() for name in RAG),
            metrics.GEval("Helpful", CRITERIA),
        ]
    collection = MetricCollection("benchmark", selected_metrics)
    judge = ChatJudge(f"openai/{MODEL}", base_url=url)

    async def evaluate():
        outcomes = await run_collection(collection, case, judge)
        assert all(isinstance(results, list) for results in outcomes.values()), outcomes

    return evaluate


def build_deepeval_evaluation(url, sample):
    from deepeval import metrics
    from deepeval.models import OpenAIModel
    from deepeval.test_case import ConversationalTestCase, LLMTestCase, SingleTurnParams, Turn

    model = OpenAIModel(model=MODEL, base_url=url, api_key="none")
    names = CONVERSATION if "turns" in sample else RAG
    selected_metrics = [getattr(metrics, f"{name}Metric")(model=model) for name in names]
    if "turns" in sample:
        case = ConversationalTestCase(**sample | {"turns": [Turn(**t) for t in sample["turns"]]})
    else:
        case = LLMTestCase(**sample)
        fields = [SingleTurnParams.INPUT, SingleTurnParams.ACTUAL_OUTPUT]
        selected_metrics += [metrics.GEval("Helpful", fields, criteria=CRITERIA, model=model)]

    async def evaluate():
        await asyncio.gather(*(m.a_measure(case, _show_indicator=False) for m in selected_metrics))
        assert all(metric.score is not None for metric in selected_metrics)

    return evaluate


async def measure_evaluation(evaluate, url, rounds):
    """The counts are those of an evaluation after the first, as a service would see them."""

    def get_request_counts():
        with urlopen(f"{url}/requests") as reply:
            return json.load(reply)

    await evaluate()
    before, seconds = get_request_counts(), []
    for _ in range(rounds):
        started_at = time.process_time()
        await evaluate()
        seconds.append(time.process_time() - started_at)
    after = get_request_counts()
    figures = {key: (after[key] - before[key]) / rounds for key in ("requests", "characters")}
    return figures | {"ms": statistics.median(seconds) * 1000}


def measure_deepeval(python, path):
    """In its own interpreter, and in an empty directory, since deepeval writes files."""
    from tests.support.model_server import ModelServer, Reply

    def respond(request):  # GEval asks for its score with no schema
        return None if request.schema else Reply(content='{"score": 8, "reason": "text"}')

    with ModelServer(respond=respond) as server, tempfile.TemporaryDirectory() as directory:
        script, url = Path(__file__).resolve(), server.url
        urls = dict.fromkeys(("OPENAI_BASE_URL", "CONFIDENT_BASE_URL", "CONFIDENT_OTEL_URL"), url)
        environment = os.environ | urls | {"DEEPEVAL_TELEMETRY_OPT_OUT": "1"}
        command = [
            Path(python).absolute(),
            "-P",
            "-Wignore",
            script,
            path.resolve(),
            "--as-deepeval",
            url,
        ]
        output = subprocess.check_output(command, cwd=directory, env=environment, text=True)
    return json.loads(output.splitlines()[-1])


def print_row(workload, library, figures):
    counts = f"{figures['requests']:.0f} | {figures['characters']:,.0f} | {figures['ms']:.1f}"
    print(f"| {workload} | {library} | {counts} |")


def print_comparison(samples, deepeval_python):
    from tests.support.model_server import start_server_process

    print("| Work | Library | Requests | Characters | CPU, ms |\n|---|---|---|---|---|")
    with start_server_process() as url:
        for path in (samples / "rag-turn.json", samples / "conversation.json"):
            sample = json.loads(path.read_text())
            evalr_figures = asyncio.run(
                measure_evaluation(build_evalr_evaluation(url, sample), url, rounds=200)
            )
            print_row(path.name, "evalr-tracing", evalr_figures)
            if deepeval_python:
                deepeval_figures = measure_deepeval(deepeval_python, path)
                print_row(path.name, "deepeval", deepeval_figures)
                ratios = " | ".join(
                    f"{deepeval_figures[key] / evalr_figures[key]:.1f}x" for key in evalr_figures
                )
                print(f"| {path.name} | ratio | {ratios} |")
        for factor in (2, 5, 10):
            longer = sample | {"turns": sample["turns"] * factor}
            figures = asyncio.run(
                measure_evaluation(build_evalr_evaluation(url, longer), url, rounds=20)
            )
            print_row(f"{len(longer['turns']) // 2} exchanges", "evalr-tracing", figures)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("samples", type=Path)
    parser.add_argument("--deepeval-python", help="an interpreter that has deepeval 4.3")
    parser.add_argument("--as-deepeval", metavar="URL", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if url := arguments.as_deepeval:
        evaluate = build_deepeval_evaluation(url, json.loads(arguments.samples.read_text()))
        print(json.dumps(asyncio.run(measure_evaluation(evaluate, url, rounds=5))))
    else:
        print_comparison(arguments.samples, arguments.deepeval_python)


if __name__ == "__main__":
    main()
