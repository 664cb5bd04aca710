"""The output of the `judge` command: each result as it arrives, and then a summary."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

from rich.console import Console

from evalr_tracing._datasets.reader import Row
from evalr_tracing._model.results import EvaluationFailure, EvaluationResult
from evalr_tracing._model.text import format_count
from evalr_tracing._privacy.masking import mask_text
from evalr_tracing._privacy.pii import redact_text
from evalr_tracing.cli.agreement import (
    Estimate,
    LabelledResult,
    compute_agreement,
    compute_error_rates,
)
from evalr_tracing.cli.output import build_table, escape_text, print_json
from evalr_tracing.metrics.base import Metric
from evalr_tracing.queries.formatting import format_cost, format_percent


@dataclass(frozen=True, slots=True)
class _ResultLine:
    """One line of the `--json` output."""

    id: str | int
    name: str
    value: bool | float | str | None = None
    passed: bool | None = None
    reason: str | None = None
    error: str | None = None


@dataclass(slots=True)
class _ScoreCounts:
    passed: int = 0
    failed: int = 0
    errors: int = 0
    labelled: list[LabelledResult] = field(default_factory=list)

    @property
    def pass_rate(self) -> float | None:
        """Errors count as not passed. None for a score that neither passes nor fails."""
        total = self.passed + self.failed + self.errors
        return self.passed / total if total else None

    def add_result(self, line: _ResultLine, label: bool | None) -> None:
        self.errors += line.error is not None
        self.passed += line.passed is True
        self.failed += line.passed is False
        if label is not None and line.passed is not None and isinstance(line.value, int | float):
            self.labelled.append(LabelledResult(label, line.value, line.passed))

    def build_agreement_fields(self) -> dict[str, object] | None:
        if not self.labelled:
            return None
        ranking = compute_agreement(self.labelled)
        return asdict(compute_error_rates(self.labelled)) | (asdict(ranking) if ranking else {})


class ResultPrinter:
    """With `as_json`, only results go to standard output, and the rest goes to standard error."""

    def __init__(self, metrics: Sequence[Metric], as_json: bool) -> None:
        self.console = Console(stderr=as_json, markup=False, emoji=False, highlight=False)
        self.as_json = as_json
        self.has_scores = False
        self._metrics = metrics
        self._counts: defaultdict[str, _ScoreCounts] = defaultdict(_ScoreCounts)
        self._pending_lines: list[_ResultLine] = []
        self._case_count = 0
        self._wait_reason: str | None = None
        self._has_labels = False
        self._budget_error: str | None = None
        self._over_budget_count = 0  # of rows
        self._known_cost, self._is_cost_partial = 0.0, False

    def print_message(self, text: str, style: str | None = None) -> None:
        self.console.print(escape_text(text), style=style, soft_wrap=True)

    def print_wait(self, reason: str) -> None:
        if reason != self._wait_reason:
            self._wait_reason = reason
            self.print_message(f"Waiting for the judge. {redact_text(mask_text(reason))}", "yellow")

    def add_result(self, row: Row, result: EvaluationResult) -> None:
        if result.over_budget:
            self._budget_error = result.over_budget
            self._over_budget_count += 1
        self._case_count += bool(result.scores) if result.over_budget else row.case is not None
        self._has_labels |= row.label is not None
        self._known_cost += result.cost or 0
        self._is_cost_partial |= result.cost is None
        self.has_scores |= bool(result.scores)
        if row.error:
            self.print_message(f"Line {row.line}: {redact_text(mask_text(row.error))}", "yellow")
        lines = list(self._build_lines(row, result))
        for line in lines:
            if line.error and line.error == result.over_budget:
                continue  # `check_budget` reports it
            self._counts[line.name].add_result(line, row.label)
            if not self.as_json and row.case and (line.error or line.passed is False):
                self._print_failure(row.line, line)
        if self.as_json:
            # With labels, output lags by one row, so that the last row can carry `agreement`.
            print_json(self._pending_lines if self._has_labels else lines)
            self._pending_lines = lines if self._has_labels else []

    def print_summary(self, judge_name: str, seconds: float) -> None:
        print_json(
            asdict(line) | {"agreement": self._counts[line.name].build_agreement_fields()}
            for line in self._pending_lines
        )
        table = build_table("Metric", ">Passed", ">Failed", ">Errors", ">Pass rate")
        for name, counts in self._counts.items():
            rate = "" if counts.pass_rate is None else format_percent(counts.pass_rate)
            table.add_row(name, str(counts.passed), str(counts.failed), str(counts.errors), rate)
        self.console.print("", table, "")
        if self._has_labels:
            self._print_agreement()
        if count := self._case_count:
            mean_cost, total_cost = (
                format_cost(self._known_cost / divisor, is_partial=self._is_cost_partial)
                for divisor in (count, 1)
            )
            self.print_message(
                f"{format_count(count, 'case')} judged by {judge_name} in {seconds:.1f} s. "
                f"For each case: time {1000 * seconds / count:,.1f} ms, cost {mean_cost}"
                + (f", {total_cost} in all." if self._known_cost else ".")
            )

    def check_pass_rates(self, minimum: float) -> bool:
        """Print each pass rate that is below `minimum`, and return whether there is none."""
        rates = {name: counts.pass_rate for name, counts in self._counts.items()}
        low_rates = {name: r for name, r in rates.items() if r is not None and r < minimum}
        for name, rate in low_rates.items():
            message = f"Failed: {name} has a pass rate of {rate:.4g}, under {minimum:g}."
            self.print_message(message, "red")
        return not low_rates

    def check_budget(self) -> bool:
        """Print how many rows a budget rejected, and return whether there is none."""
        if self._budget_error:
            rows = format_count(self._over_budget_count, "row")
            message = f"Stopped early, with {rows} not judged by every metric."
            self.print_message(f"{message} {self._budget_error}", "red")
        return not self._budget_error

    def _build_lines(self, row: Row, result: EvaluationResult) -> Iterator[_ResultLine]:
        outcomes = {outcome.name: outcome for outcome in result.outcomes}
        for metric in self._metrics:
            outcome = outcomes[metric.name]
            if isinstance(outcome, EvaluationFailure):
                for name in metric.score_names:
                    yield _ResultLine(row.id, name, error=outcome.reason)
            else:
                for score in outcome.scores:
                    yield _ResultLine(row.id, score.name, score.value, score.passed, score.reason)

    def _print_failure(self, line_number: int, line: _ResultLine) -> None:
        prefix = f"Line {line_number}" + ("" if line.id == line_number else f" ({line.id})")
        if line.error:
            cause = line.error.removeprefix(f"Line {line_number}: ")
            self.print_message(f"{prefix}: {line.name} has no score: {cause}", "yellow")
        else:
            value = f"{line.value:.3g}" if isinstance(line.value, float) else line.value
            self.print_message(f"{prefix}: {line.name} failed with {value}. {line.reason or ''}")

    def _print_agreement(self) -> None:
        rates_table = build_table("Metric", ">Labels", "False alarms", "Recall", "Pass-rate error")
        ranking_table = build_table("Metric", "ROC AUC", "Balanced accuracy", "Best threshold")
        for name, counts in self._counts.items():
            if counts.labelled:
                rates = compute_error_rates(counts.labelled)
                cells = map(_format_rate, (rates.false_alarm_rate, rates.recall))
                error = f"{100 * rates.pass_rate_error:+z.1f} points"
                rates_table.add_row(name, str(rates.label_count), *cells, error)
            if ranking := compute_agreement(counts.labelled):
                best = f"{ranking.best_threshold} ({ranking.accuracy_at_best:.2f})"
                cells = map(str, (ranking.roc_auc, ranking.balanced_accuracy))
                ranking_table.add_row(name, *cells, best)
            else:
                self.print_message(f"{name}: ROC AUC needs scored cases of both labels, 1 and 0.")
        for table, caption in (
            (rates_table, "False alarms: good cases that failed. Recall: bad cases that failed."),
            (ranking_table, "In brackets: 95% intervals, and balanced accuracy at that threshold."),
        ):
            if table.row_count:
                table.columns[0].no_wrap = True
                self.console.print(table, caption, "", sep="\n")


def _format_rate(rate: Estimate | None) -> str:
    return f"{format_percent(rate.value)} ({rate.low:.0%}-{rate.high:.0%})" if rate else "n/a"
