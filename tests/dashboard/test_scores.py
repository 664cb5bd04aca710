import pytest

from evalr_tracing import flush
from evalr_tracing.dashboard.views import scores
from evalr_tracing.queries import History
from tests.support.dashboard import (
    PASSAGE,
    UNSUPPORTED_ANSWER,
    configure_collections,
    record_answer,
)


def collect_trace_ids(client, path):
    """Return the trace ids on all pages of a list, and the page count."""
    matches, pages = [], [path]
    for page in pages:
        matches += client.find_all(r'<h3><a href="/trace\?id=(\w+)', page)
        pages += client.find_all(r'rel="next" href="(.*?)"', page)
    return matches, len(pages)


def test_pages_list_each_failure_once_newest_first(populated_client):
    matches, pages = collect_trace_ids(populated_client, "/failures?metric=faithfulness")
    assert matches == populated_client.traffic.unfaithful_traces[::-1]
    assert pages == 2


def test_search_matches_case_text(populated_client):
    highlights = populated_client.highlights(
        "/failures", search="IS SHIPPING FREE", metric="faithfulness"
    )
    assert set(highlights) == {"Shipping is free for orders over $20."}
    assert "No failure matches" in populated_client.text("/failures", search="%")


def test_bounded_search_returns_the_same_results(populated_client, monkeypatch):
    path = "/scores?search=shipping&metric=faithfulness"
    unbounded, page_count = collect_trace_ids(populated_client, path)
    monkeypatch.setattr(scores, "SCORES_PER_SEARCH", 20)
    bounded, step_count = collect_trace_ids(populated_client, path)
    assert bounded == unbounded != []
    assert step_count > page_count


def test_an_excerpt_of_a_long_answer_shows_the_failing_sentence(client):
    configure_collections()
    record_answer(f"{PASSAGE} " * 50 + UNSUPPORTED_ANSWER + f" {PASSAGE}" * 50)
    assert flush(30)
    assert client.highlights("/failures") == [UNSUPPORTED_ANSWER]
    assert client.text("/failures").count(PASSAGE) < 10


def test_a_review_is_counted_changed_and_withdrawn(client):
    configure_collections()
    record_answer(UNSUPPORTED_ANSWER)
    assert flush(30)

    def click_button(button):
        (action,) = client.find_all(rf'formaction="([^"]*)">{button}<', "/failures", since="1h")
        assert client.post_form(action).headers["location"].startswith("/failures?since=1h#review-")
        return client.text("/")

    assert "rules faithfulness 100% of 1" in click_button("Agree")
    assert "rules faithfulness 0% of 1" in click_button("Disagree")
    assert "No score here has been reviewed" in click_button("Disagree")


@pytest.mark.parametrize(
    "next_url", ["//elsewhere.test", "/\\elsewhere.test", "http://elsewhere.test"]
)
def test_review_never_redirects_to_another_host(client, next_url):
    configure_collections()
    record_answer(UNSUPPORTED_ANSWER)
    assert flush(30)
    with History() as history:
        (score,) = history.scores()
    response = client.post_form(f"/review?score={score.id}&action=agree&next={next_url}")
    assert response.next_request.url.netloc == client.base_url.netloc
    assert "\\" not in response.headers["location"]


def test_invalid_review_is_rejected(populated_client):
    assert populated_client.post_form("/review?score=nothing&action=agree").status_code == 404
    assert "maybe" in populated_client.post_form("/review?score=nothing&action=maybe").text


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("/?since=soon", 400, "since: 'soon' is not a date"),
        ("/?since=1d&until=2d", 400, "since '1d' is not before until '2d'"),
        ("/failures?collection=Answer", 400, "Did you mean 'Answers'?"),
        ("/failures?colection=Answers", 400, "no parameter 'colection'. Did you mean 'collection'"),
        ("/failures?after=x", 404, "Invalid pagination cursor after='x'"),
        ("/?old=0.9", 404, "Unknown release '0.9'"),
        ("/trace?id=nothing", 404, "'nothing' is not a trace id"),
        ("/trace?id=" + "f" * 32, 404, "No trace or span has the id"),
        ("/trace", 400, "parameter 'id' is required"),
        ("/thread?id=%00%ff", 404, "No thread has the id"),
        ("/thread?id=chat-1&page=9", 404, "There is no page '9'. The last is 1."),
        ("/score?id=nothing", 404, "No score has the id 'nothing'"),
        ("/find?id=nothing", 404, "No thread has the id 'nothing'"),
        ("/nowhere", 404, "No route matches GET /nowhere"),
        ("/review", 405, "Method not allowed"),
    ],
)
def test_invalid_url_gives_a_specific_error(populated_client, path, status, message):
    assert message in populated_client.text(path, status)


@pytest.mark.parametrize("period", ["since=0001-01-01", "until=9999-12-31", "since=9999-12-31"])
def test_minimum_and_maximum_dates_are_accepted(populated_client, period):
    assert "Pass rates" in populated_client.text(f"/?{period}")
    assert "Failures" in populated_client.text(f"/failures?search=refund&{period}")


def test_corrupt_store_gives_503(client, tmp_path):
    (tmp_path / ".evalr").mkdir()
    (tmp_path / ".evalr/evalr.db").write_text("Some notes. " * 100)
    assert "file is not a database" in client.text("/", 503)
