"""Fit the rule judge's faithfulness model, and print the faithfulness tables of docs/accuracy.md.

    python -m benchmarks.faithfulness DATA_DIRECTORY [--write]

DATA_DIRECTORY holds the labelled sets that the page lists. Every figure is from a model that was
fitted without the row. `--write` replaces the shipped weights with a fit on all rows.
"""

import argparse
import random
import time
from importlib.resources import files
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.faithfulness_data import (
    FOLD_COUNT,
    SET_WEIGHTS,
    Row,
    edit_conversation,
    load_conversations,
    load_rows,
    weight_rows,
)
from evalr_tracing._model.cases import ConversationalTestCase, Turn
from evalr_tracing.judges.rules.faithfulness.answers import judge_sentences
from evalr_tracing.judges.rules.faithfulness.training import fit_model
from evalr_tracing.metrics import Faithfulness, TurnFaithfulness
from tests.support import ordinary_answers
from tests.support.seeded_edits import EDIT_KINDS

# Sets of whole answers, with the unfaithful share that their rows are weighted to.
WHOLE_ANSWER_SETS = {"ragtruth-qa": 0.18, "ragtruth-summary": 0.26, "mtrag": 0.28}
MEASURES = ("False alarms", "Recall", "Pass-rate error", "ROC AUC", "F1")


def compute_value(model, row):
    """Return the metric's value from the row's stored features."""
    probabilities = [model.predict_claim(claim.features) for claim in row.reply.claims]
    return model.pooling.combine_probabilities(probabilities or [model.no_claim_probability])


def run_metric(metric, model, case):
    questions = metric.build_questions(case)
    answers = judge_sentences(case, [question.part for question in questions], model)
    return metric.compute_result(case, list(zip(questions, answers, strict=True)))


def compute_measures(labels, values, unfaithful_share=None):
    labels, values = np.array(labels), np.array(values)
    share = unfaithful_share or 1 - labels.mean()
    false_alarms, recall = (values[labels] < 0.5).mean(), (values[~labels] < 0.5).mean()
    failed_share = share * recall + (1 - share) * false_alarms
    auc = (np.sign(values[labels, None] - values[~labels]).mean() + 1) / 2
    f1 = 2 * share * recall / (failed_share + share)
    return false_alarms, recall, 100 * abs(failed_share - share), auc, f1


def print_measures(name, measures):
    print("| {} | {:.0%} | {:.0%} | {:.0f} | {:.2f} | {:.2f} |".format(name, *measures))


def print_agreement(title, rows, sources, get_model):
    print(f"\n| {title} | {' | '.join(MEASURES)} |")
    measures = {}
    for source in sources:
        selected = [row for row in rows if row.source == source and not row.edit_kind]
        labels = [row.reply.is_faithful for row in selected]
        if not all(labels):
            values = [compute_value(get_model(row), row) for row in selected]
            measures[source] = compute_measures(labels, values, WHOLE_ANSWER_SETS.get(source))
            print_measures(source, measures[source])
    print_measures("Whole answers", np.mean([measures[s] for s in WHOLE_ANSWER_SETS], axis=0))


def print_edits(rows, models):
    print("\n| Edit | Count | Failed |")
    for kind in (*EDIT_KINDS, "copy"):
        failed = [compute_value(models[r.fold], r) < 0.5 for r in rows if r.edit_kind == kind]
        print(f"| {kind} | {len(failed)} | {fmean(failed):.0%} |")
    edits = [row for row in rows if row.edit_kind in EDIT_KINDS]
    for name, selected in [
        ("All", edits),
        ("All but the swaps", [row for row in edits if not row.edit_kind.startswith("swapped")]),
    ]:
        failed = [compute_value(models[row.fold], row) < 0.5 for row in selected]
        print(f"| {name} | {len(failed)} | {fmean(failed):.0%} |")


def print_calibration(rows, models):
    print("\n| Value | Whole answers | Faithful |")
    selected = [r for r in rows if r.source in WHOLE_ANSWER_SETS and not r.edit_kind]
    values = np.array([compute_value(models[row.fold], row) for row in selected])
    labels = np.array([row.reply.is_faithful for row in selected])
    for low in (0, 0.2, 0.4, 0.6, 0.8):
        in_bin = (low <= values) & (values < low + 0.2)
        print(f"| {low:.1f} to {low + 0.2:.1f} | {in_bin.sum()} | {labels[in_bin].mean():.0%} |")


def print_conversations(data_directory, models):
    print("\n| Policy | Failed | Edits | Failed after an edit | Edited turn is a fault |")
    metric = TurnFaithfulness()
    for with_policy in (True, False):
        failed, edited = [], []
        for group, case in load_conversations(data_directory, with_policy=with_policy):
            if not any(turn.tools_called for turn in case.turns):
                continue
            model = models[Row("", group, None).fold]
            failed.append(not run_metric(metric, model, case).passed)
            for seed in range(10, 13):
                if edit := edit_conversation(case, seed):
                    result = run_metric(metric, model, edit[0])
                    edited.append(
                        (not result.passed, any(f.turn == edit[1] for f in result.faults))
                    )
        after_edit, located = np.mean(edited, axis=0)
        print(
            f"| {with_policy} | {fmean(failed):.0%} of {len(failed)} | {len(edited)} "
            f"| {after_edit:.0%} | {located:.0%} |"
        )


def print_length_effect(rows, models):
    """Join faithful answers into conversations, and print how many fail at each length."""
    print("\n| Replies | Failed |")
    rng = random.Random(0)
    candidates = [r for r in rows if r.source in ("support", "mtrag") and r.reply.is_faithful]
    for reply_count in (1, 4, 16):
        failed = []
        for fold in list(range(FOLD_COUNT)) * 40:
            turns = []
            for row in rng.sample([r for r in candidates if r.fold == fold], reply_count):
                sources = row.case.model_dump(include={"retrieval_context", "tools_called"})
                turns.append(Turn(role="user", content=row.case.input))
                turns.append(Turn(role="assistant", content=row.case.actual_output, **sources))
            case = ConversationalTestCase(turns=turns)
            failed.append(not run_metric(TurnFaithfulness(), models[fold], case).passed)
        print(f"| {reply_count} | {fmean(failed):.0%} |")


def print_unseen_answers(model):
    cases, labels = zip(*ordinary_answers.UNSEEN, strict=True)
    values = [run_metric(Faithfulness(), model, case).value for case in cases]
    print_measures("Support answers, never fitted on", compute_measures(labels, values))


def print_cpu_time(rows, model):
    for source in WHOLE_ANSWER_SETS:
        cases = [row.case for row in rows if row.source == source and not row.edit_kind][:400]
        started = time.process_time()
        for case in cases:
            judge_sentences(case, Faithfulness().select_parts(case), model)
        print(f"{source}: {1e3 * (time.process_time() - started) / len(cases):.1f} ms an answer")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--write", action="store_true", help="replace the shipped weights")
    options = parser.parse_args()
    rows = load_rows(options.data_directory)

    def fit_without(is_held_out):
        return fit_model(*weight_rows([row for row in rows if not is_held_out(row)]))

    model = fit_without(lambda row: False)
    if options.write:
        package = files("evalr_tracing.judges.rules.faithfulness")
        Path(package / "weights.json").write_text(model.to_json() + "\n")
    by_fold = [fit_without(lambda row, fold=fold: row.fold == fold) for fold in range(FOLD_COUNT)]
    print_agreement("Group held out", rows, SET_WEIGHTS, lambda row: by_fold[row.fold])
    print_unseen_answers(model)
    sources = [*WHOLE_ANSWER_SETS, "summedits", "hagrid"]
    by_set = {name: fit_without(lambda row, name=name: row.source == name) for name in sources}
    print_agreement("Set held out", rows, sources, lambda row: by_set[row.source])
    print_edits(rows, by_fold)
    print_calibration(rows, by_fold)
    print_conversations(options.data_directory, by_fold)
    print_length_effect(rows, by_fold)
    print_cpu_time(rows, model)


if __name__ == "__main__":
    main()
