"""`operations.repair` and its undo: old logs are compressed, and nothing is ever lost."""

import fcntl
import hashlib
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from time import sleep

from piecework import Agent, AgentError, Context
from piecework.examples.operations_check.archives import Archives
from piecework.examples.operations_check.logs import is_old
from piecework.examples.operations_check.root_folder import Entry, files_in, opened
from piecework.examples.phrases import listed

_MOST_LOGS = 100
_SPARE_SECONDS = 2

agent = Agent("log-archiver", version="1.0.0", description="Frees disk space, reversibly.")


@dataclass
class Repair:
    repair_actions: list[str]
    repair_failures: list[str]
    repair_reference: str


@agent.capability(
    "operations.repair",
    # A failure is a result here, for a later step to act on. With no base fee it is still free.
    price={"base": "0", "meters": {"logs": {"price": "0.002", "cap": _MOST_LOGS}}},
    effects=["old_logs_compressed"],
    undo="operations.undo_repair",
    timeout_seconds=120,
    use_when=f"Rotated logs are filling a disk. You pay for each, up to {_MOST_LOGS} at a time.",
    not_for="Logs that are in use, or the errors in them.",
)
def repair(folder_path: str, context: Context) -> Repair:
    """Compresses the rotated logs in a folder, and says which it could not."""
    archives = _archives(reference := _reference(context.step_id), context)
    with _locked(folder_path, archives, context) as folder:
        # A step that is sent again counts what it did before.
        room = max(0, (context.units_left("logs") or 0) - len(_logs_in(folder, archives)))
        old = (entry for entry in files_in(folder) if is_old(entry, context.now))
        failures = _failures(archives.compress, islice(old, room))
        done = _logs_in(folder, archives)
    context.count_units("logs", len(done))
    return Repair([f"Compressed {path}" for path in done], failures, reference)


@agent.capability(
    "operations.undo_repair",
    outputs=["repair_actions"],
    price="0",
    timeout_seconds=240,
    use_when="You want a repair reversed, and have its reference.",
)
def undo(folder_path: str, context: Context, repair_reference: str = "") -> dict[str, list[str]]:
    """Restores the logs that a repair compressed, byte for byte."""
    # After a time-out there is no reference, but the marketplace names the step.
    reference = _reference(context.undoes) if context.undoes else repair_reference
    if not (len(reference) == len(_reference("")) and reference.isascii() and reference.isalnum()):
        raise AgentError("invalid_input", "Give the repair_reference that the repair gave.")
    archives = _archives(reference, context)
    with _locked(folder_path, archives, context) as folder:
        paths = _logs_in(folder, archives)
        own = (entry for entry in files_in(folder) if entry.name.endswith(archives.suffix))
        if failures := _failures(archives.restore, own):
            raise AgentError("needs_human", f"These stay compressed: {listed(failures)}.")
    return {"repair_actions": [f"Restored {path}" for path in paths]}


def _reference(step_id: str) -> str:
    return hashlib.sha256(step_id.encode()).hexdigest()[:16]


def _archives(reference: str, context: Context) -> Archives:
    return Archives(reference, lambda: context.seconds_left > _SPARE_SECONDS)


@contextmanager
def _locked(folder_path: str, archives: Archives, context: Context) -> Iterator[int]:
    """One change at a time in the whole root, whichever process makes it."""
    with opened(folder_path) as folder, opened(".") as root:
        while not _take_lock(root):
            if context.seconds_left <= _SPARE_SECONDS:
                raise AgentError("busy", "Another repair is running.", retryable=True)
            sleep(0.05)
        for entry in files_in(folder):
            archives.sweep(entry)
        yield folder


def _take_lock(root: int) -> bool:
    try:
        fcntl.flock(root, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _failures(change: Callable[[Entry], None], entries: Iterator[Entry]) -> list[str]:
    """Makes the change to each. One that fails does not stop the rest."""
    failures = []
    for entry in entries:
        try:
            change(entry)
        except (OSError, EOFError, zlib.error) as fault:
            failures.append(f"{entry.path}: {getattr(fault, 'strerror', None) or 'It is damaged'}")
    return failures


def _logs_in(folder: int, archives: Archives) -> list[str]:
    paths = (entry.path for entry in files_in(folder))
    return [path.removesuffix(archives.suffix) for path in paths if path.endswith(archives.suffix)]
