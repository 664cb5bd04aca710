"""Builds the request for a chat service's webhook. The text never becomes markup or a mention.

The service is identified by the URL's path, which also works through a reverse proxy.
"""

import html
import re
from typing import Any
from urllib.parse import urlsplit

from evalr_tracing.sinks.fields import truncate_text

_DISCORD_PATH = re.compile(r"/api(/v\d+)?/webhooks/\d{17,20}/[\w-]+/?$")
_TEAMS_PATH = re.compile(r"/workflows/[\w-]+/triggers/[\w-]+/paths/invoke/?$")
_DISCORD_MARKUP = re.compile(r"[\\*_~`|<>\[\]#@:-]|(?<=\d)\.(?= )")
_DISCORD_MAX_LENGTH = 2000
_DISCORD_SUPPRESS_EMBEDS = 4
_TEAMS_MAX_LENGTH = 2000  # keeps the payload below Teams' 28 KB


def build_webhook_request(url: str, text: str) -> tuple[str, dict[str, Any]]:
    """Return the URL to post to, and the JSON payload."""
    parts = urlsplit(url.strip())
    if _DISCORD_PATH.search(parts.path):
        # Without `wait`, Discord reports success even if it does not store the message.
        query = "&".join(filter(None, ("wait=true", parts.query)))
        return parts._replace(query=query).geturl(), _build_discord_payload(text)
    if _TEAMS_PATH.search(parts.path):
        return parts.geturl(), _build_teams_payload(truncate_text(text, _TEAMS_MAX_LENGTH))
    return parts.geturl(), _build_slack_payload(text)


def _build_slack_payload(text: str) -> dict[str, Any]:
    # Some Slack-compatible services treat a bare @name as a mention.
    return {"text": html.escape(text, quote=False).replace("@", "@\u200b")}


def _build_discord_payload(text: str) -> dict[str, Any]:
    return {
        "content": truncate_text(_DISCORD_MARKUP.sub(r"\\\g<0>", text), _DISCORD_MAX_LENGTH),
        "allowed_mentions": {"parse": []},
        "flags": _DISCORD_SUPPRESS_EMBEDS,
    }


def _build_teams_payload(text: str) -> dict[str, Any]:
    # A TextRun renders no Markdown, but it does expand {{DATE(...)}} and {{TIME(...)}}.
    lines = text.replace("{", "{\u200b").splitlines()
    blocks = [
        {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]} for line in lines
    ]
    card = {"type": "AdaptiveCard", "version": "1.2", "body": blocks}
    return {
        "type": "message",
        "attachments": [
            {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
        ],
        # Custom Power Automate flows and Logic Apps have the same URL format, and may read this.
        **_build_slack_payload(text),
    }
