"""What the agents really did, in a file that outlasts their deaths."""

from collections import defaultdict
from pathlib import Path

_NAME = "deeds"


def note_deed(home: Path, deed: str, step_id: str) -> None:
    with (home / _NAME).open("ab", buffering=0) as file:
        file.write(f"{deed} {step_id}\n".encode())


def read_deeds(home: Path) -> defaultdict[str, set[str]]:
    """For each deed, the steps at which it was done."""
    deeds, path = defaultdict(set), home / _NAME
    for line in path.read_text().splitlines() if path.exists() else ():
        deed, step_id = line.split()
        deeds[deed].add(step_id)
    return deeds
