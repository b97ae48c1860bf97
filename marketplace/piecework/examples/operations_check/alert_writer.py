"""`operations.notify`: an alert for whoever is on call, left where their pager can pick it up."""

import os
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from piecework import Agent, AgentError, Context
from piecework.examples.operations_check.root_folder import create_file, open_folder, opened
from piecework.examples.text import clipped

#: Within the root. No customer can name it, since it is hidden.
_ALERTS = ".alerts"
_MOST_WAITING = 1_000
_MOST_LINES = 10

agent = Agent(
    "alert-writer",
    version="1.1.0",
    description="Alerts the person on call.",
    title="Alert writer",
    categories=["code", "productivity"],
    readme=Path("../readmes/alert-writer.md"),
)


@dataclass
class Notice:
    notification_text: str
    notification_sent: bool


@agent.capability(
    "operations.notify",
    title="Alert the person on call",
    price="0.002",
    effects=["on_call_alerted"],
    use_when="A service is unwell, and no repair has cured it.",
    not_for="Email or text messages. The alert is a file in the seller's root.",
    examples=[
        {
            "input": {
                "folder_path": "mailer",
                "health_status": "failing",
                "diagnosis": "The queue has stopped.",
            }
        }
    ],
)
def notify(
    folder_path: str,
    health_status: str,
    diagnosis: str,
    context: Context,
    repair_actions: list[str] | None = None,
    repair_failures: list[str] | None = None,
) -> Notice:
    """Leaves an alert with a service's state, its diagnosis, and what a repair did or could not."""
    lines = [
        f"{health_status.upper()}: {folder_path}",
        *diagnosis.splitlines()[:_MOST_LINES],
        *(f"Done: {each}" for each in (repair_actions or [])[:_MOST_LINES]),
        *(f"Not repaired: {each}" for each in (repair_failures or [])[:_MOST_LINES]),
    ]
    text = "\n".join(clipped(line, 1_000) for line in lines)
    with opened(folder_path), opened(".") as root:
        _leave(root, f"{context.step_id}.txt", text)
    return Notice(text, notification_sent=True)


def _leave(root: int, name: str, text: str) -> None:
    """Writes the alert.

    The file is named after its step, so a repeated step writes no second one.
    """
    with suppress(FileExistsError):
        os.mkdir(_ALERTS, 0o700, dir_fd=root)
    with ExitStack() as stack:
        stack.callback(os.close, alerts := open_folder(root, _ALERTS))
        if sum(each.name != name for each in os.scandir(alerts)) >= _MOST_WAITING:
            raise AgentError("needs_human", "Nobody is reading the alerts.", nothing_done=True)
        with suppress(FileNotFoundError):
            os.unlink(draft := f".{name}", dir_fd=alerts)
        with create_file(alerts, draft) as file:
            file.write(f"{text}\n".encode())
        os.replace(draft, name, src_dir_fd=alerts, dst_dir_fd=alerts)
