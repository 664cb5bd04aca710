"""The conversation page."""

from starlette.requests import Request
from starlette.responses import Response

from evalr_tracing.dashboard.context import Paginator, RequestContext
from evalr_tracing.dashboard.highlights import FaultIndex

_PAGE_SIZE = 100  # turns


def show_thread(request: Request) -> Response:
    context = RequestContext(request, "id", "score", "page")
    thread = context.history.thread(context.get_required("id"))
    faults = FaultIndex(thread.scores)
    score_id = context.parameters.get("score")
    requested = FaultIndex(item for item in thread.scores if item.score.id == score_id)
    first_fault, *_ = *requested.list_turns(), *faults.list_turns(), 1
    by_turn = thread.group_scores_by_turn()
    scores = thread.scores + by_turn.get(None, [])
    return context.render_page(
        "thread.html",
        thread=thread,
        faults=faults,
        scores=sorted(scores, key=lambda item: item.score.passed is not False),
        by_turn=by_turn,
        pages=Paginator(context, thread.turns, _PAGE_SIZE, first_fault - 1),
    )
