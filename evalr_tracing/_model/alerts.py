"""The definition of an alert, and the message that it sends."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field

from evalr_tracing._http import parse_http_url
from evalr_tracing._model.errors import ConfigError
from evalr_tracing._model.signatures import accepts_arguments

BUDGET_SPENT = "budget_spent"
JUDGE_FAILING = "judge_failing"


@dataclass(frozen=True, slots=True, kw_only=True)
class AlertMessage:
    """The start or the end of an incident. It contains ids and numbers, never judged text."""

    name: str
    firing: bool  # false on recovery
    text: str
    pass_rate: float | None = None
    count: int = 0  # of the outcomes that `pass_rate` is computed from
    examples: tuple[str, ...] = ()  # trace ids of recent failures, or thread ids

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Alert:
    """Notifies once when a score's pass rate falls below `min_pass_rate`, and once on recovery.

    `notify` is a Slack, Teams or Discord webhook URL, or a sync or async function that takes an
    `AlertMessage`. The names "budget_spent" and "judge_failing" monitor the evaluation itself.
    """

    score_name: str
    _: KW_ONLY
    min_pass_rate: float = 0.9
    notify: Callable[[AlertMessage], object] | str = field(repr=False)  # a URL is a secret

    def __post_init__(self) -> None:
        name, rate, notify = self.score_name, self.min_pass_rate, self.notify
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(
                f'score_name must be the name of a score, such as "faithfulness", not {name!r}.'
            )
        if isinstance(rate, bool) or not isinstance(rate, int | float) or not 0 < rate <= 1:
            raise ConfigError(
                f"Alert {name!r}: min_pass_rate must be above 0 and at most 1, such as 0.9, "
                f"not {rate!r}."
            )
        if not (
            parse_http_url(notify) if isinstance(notify, str) else accepts_arguments(notify, "")
        ):
            raise ConfigError(
                f"Alert {name!r}: notify must be a webhook URL that starts with https://, "
                "or a function that takes one argument, the message."
            )
