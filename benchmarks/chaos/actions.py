"""What the agents really did, in a file that outlasts their deaths."""

from collections import defaultdict
from pathlib import Path

_NAME = "actions"


def note_action(home: Path, action: str, step_id: str) -> None:
    with (home / _NAME).open("ab", buffering=0) as file:
        file.write(f"{action} {step_id}\n".encode())


def read_actions(home: Path) -> defaultdict[str, set[str]]:
    """For each action, the steps at which it was done."""
    actions, path = defaultdict(set), home / _NAME
    for line in path.read_text().splitlines() if path.exists() else ():
        action, step_id = line.split()
        actions[action].add(step_id)
    return actions
