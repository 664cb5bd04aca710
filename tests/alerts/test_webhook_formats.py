"""Each chat service gets its own payload format, in which text never becomes markup."""

import re

import pytest

from evalr_tracing import Alert, configure, flush, record_feedback
from evalr_tracing._alerts.webhooks import build_webhook_request
from tests.support.webhook import Webhook

DISCORD = "/api/webhooks/123456789012345678/a-b_C"
TEAMS = "/powerautomate/automations/direct/workflows/0a1b/triggers/manual/paths/invoke?sig=a%2Fb"
MARKUP = r"@everyone <@1> [a](https://a.test) **b** `c` \_ {{DATE(2020-01-01T00:00:00Z)}}"


def fire_alert(path):
    """Return the path and payload that the webhook receives, and the message's own text."""
    messages = []
    with Webhook() as webhook:
        url = f"http://127.0.0.1:{webhook.server_port}{path}"
        destinations = url, messages.append
        configure(alerts=[Alert("is_helpful", min_pass_rate=1, notify=d) for d in destinations])
        record_feedback("is_helpful", False, thread_id=MARKUP)
        assert flush()
    [(received_path, payload)], [message] = webhook.received, messages
    assert MARKUP in message.text
    return received_path, payload, message.text


def test_discord_gets_escaped_content_without_mentions_or_embeds():
    path, payload, text = fire_alert(f"{DISCORD}?thread_id=7")
    content = payload.pop("content")
    assert path == f"{DISCORD}?wait=true&thread_id=7"
    assert payload == {"allowed_mentions": {"parse": []}, "flags": 4}
    assert re.sub(r"\\(\W|_)", r"\1", content) == text
    assert not set("@<>[]*`_:\\") & set(re.sub(r"\\.", "", content))


@pytest.mark.parametrize("path", [TEAMS, "/workflows/0a1b/triggers/manual/paths/invoke?sig=a"])
def test_teams_gets_an_adaptive_card_of_plain_text_runs(path):
    received_path, payload, text = fire_alert(path)
    [attachment] = payload["attachments"]
    assert (received_path, payload["type"]) == (path, "message")
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    assert attachment["content"]["type"] == "AdaptiveCard"
    runs = [run for block in attachment["content"]["body"] for run in block["inlines"]]
    assert {run["type"] for run in runs} == {"TextRun"}
    card_text = "\n".join(run["text"] for run in runs)
    assert "{{" not in card_text
    assert card_text.replace("\u200b", "") == text
    assert "is_helpful has fallen" in payload["text"]


@pytest.mark.parametrize(
    "path", ["/services/T0/B0/a", f"{DISCORD}/slack", "/api/webhooks/1/alerts"]
)
def test_any_other_url_gets_the_slack_format(path):
    received_path, payload, _ = fire_alert(path)
    assert (received_path, payload.keys()) == (path, {"text"})


def test_long_text_is_truncated_to_the_discord_limit():
    _, payload = build_webhook_request(f"http://127.0.0.1{DISCORD}", "_😀" * 2000)
    assert 1990 < len(payload["content"].encode("utf-16-le")) // 2 <= 2000
