"""Notifications: one POST that Slack and Mattermost take as it is, or the user's own command."""

import html
import json
import re
from dataclasses import dataclass

from hostagent.base import web
from hostagent.base.errors import Failure
from hostagent.base.sysfs import host_name
from hostagent.system import commands, stored

from . import news
from .gate.episode import News, Notification
from .gate.events import NotificationQueued
from .gate.gate import open_gate

_SENTENCES = {
    News.DRAINED: "is drained",
    News.REPAIRED: "has repaired itself, and is back at work",
    News.RETURNED: "is back at work",
    News.QUARANTINED: "is quarantined, and needs a person",
    News.OVER_BUDGET: "is unfit, and still takes work",
    News.ROLLOUT_HALTED: "has halted the rollout",
}


def queue(event: str, reason: str) -> None:
    """The gate sends it, and tries again at each check until that works."""
    with open_gate() as gate:
        gate.handle(NotificationQueued(Notification(News(event), reason, reason, stored.now())))


@dataclass(frozen=True)
class Receiver:
    url: str | None
    command: str | None

    @classmethod
    def installed(cls) -> "Receiver | None":
        written = stored.load(news.RECEIVER, news.SCHEMA)
        return cls(written.get("url"), written.get("command")) if written else None

    def send(self, notification: Notification, hosts: int, fleet: str | None) -> None:
        """`hosts` is how many have had the same news lately."""
        host, event, reason = host_name(), notification.event, notification.reason
        text = f"{host} of {fleet}" if fleet else host
        text += f" {_SENTENCES[event]} ({notification.at}): {reason}"
        if hosts > 1:
            text += f". That makes {hosts} hosts for this cause: see `hostagent fleet`."
        body = json.dumps({"text": _as_plain_text(text), "host": host, "event": event, "reason": reason})
        if self.url:
            headers = {"Content-Type": "application/json"}
            with web.request(self.url, headers, method="POST", data=body.encode(), label="the `notify` address"):
                return
        environment = {commands.SCRIPT: str(self.command), "HOSTAGENT_NEWS": body}
        # Neither is an argument, since the command may hold a secret.
        script = f'{commands.EVAL} <<<"$HOSTAGENT_NEWS"'
        try:
            commands.run(script, env=environment, timeout=60)
        except commands.CommandFailed as failure:  # its output could show the secret
            raise Failure(f"`notify_command` exited {failure.result.code}.", "Try it by hand.") from None


def _as_plain_text(text: str) -> str:
    """A check's output must not become a link, or call a whole channel."""
    text = re.sub(r"(?<!\w)@(?=\w)", "@\u200b", text).replace("](", "]\u200b(")
    return html.escape(text, quote=False)
