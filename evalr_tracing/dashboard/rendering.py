"""Template rendering. Autoescaping is on, so stored text is never interpreted as HTML."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse

from evalr_tracing._model.scores import FEEDBACK_EVALUATOR
from evalr_tracing.dashboard import formatting
from evalr_tracing.dashboard.highlights import FaultIndex
from evalr_tracing.dashboard.urls import build_subject_url, build_url

_templates = Environment(
    loader=PackageLoader("evalr_tracing.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(formatting.FILTERS)
_templates.globals.update(
    build_url=build_url,
    build_subject_url=build_subject_url,
    FaultIndex=FaultIndex,
    FEEDBACK=FEEDBACK_EVALUATOR,
)


def render_template(template: str, status: int = 200, /, **context: object) -> HTMLResponse:
    defaults: dict[str, object] = {"current_path": None, "active_filters": {}}
    return HTMLResponse(_templates.get_template(template).render(defaults | context), status)


def render_error(status: int, title: str, message: str) -> HTMLResponse:
    return render_template("error.html", status, title=title, message=message)
