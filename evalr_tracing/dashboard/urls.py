"""URL builders. Ids are query parameters, in which `/` and `..` have no special meaning."""

from urllib.parse import quote, urlencode

from starlette.requests import Request

from evalr_tracing._model.scores import Score


def build_url(path: str, /, **parameters: object) -> str:
    present = {name: value for name, value in parameters.items() if value not in (None, "")}
    return f"{path}?{urlencode(present, doseq=True, safe=':')}" if present else path


def build_current_url(request: Request, /, **changes: object) -> str:
    """Return the request's same-origin URL with `changes` applied to its query parameters."""
    path = "/" + quote(request.scope["path"].lstrip("/"))
    return build_url(path, **{**request.query_params, **changes})


def build_subject_url(score: Score) -> str:
    """Return the URL of the trace or thread that `score` belongs to, or else of the score."""
    if score.level == "thread":
        turns = [fault.turn for fault in score.faults if fault.turn and score.passed is False]
        anchor = f"#turn-{min(turns)}" if turns else ""
        return build_url("/thread", id=score.subject, score=score.id) + anchor
    if score.trace_id:
        return build_url("/trace", id=score.trace_id, score=score.id)
    return build_url("/score", id=score.id)
