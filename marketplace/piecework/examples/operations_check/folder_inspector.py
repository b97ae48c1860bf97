"""`operations.inspect`: two skills, run at once, that read a folder's logs and weigh it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, get_args

from piecework import Agent, AgentError, Context
from piecework.examples.operations_check import logs
from piecework.examples.operations_check.root_folder import files_in, opened
from piecework.kit import parallel, skill

_MOST_LOGS = 200
_MOST_FINDINGS = 50

FolderPath = Annotated[str, "A folder within the seller's root."]

agent = Agent(
    "folder-inspector",
    version="1.1.0",
    description="Inspects a service's folder.",
    title="Service inspector",
    categories=["code", "data"],
    readme=Path("../readmes/folder-inspector.md"),
)


@dataclass
class LogReading:
    log_findings: list[logs.LogFinding]
    log_error_count: int


@dataclass
class DiskReading:
    disk_used_percent: float
    disk_free_bytes: int
    folder_bytes: int
    old_log_bytes: int


@skill(timeout_seconds=25)
def read_logs(folder_path: FolderPath) -> LogReading:
    """Finds the problems at the end of each log that is in use, the gravest first."""
    findings: list[logs.LogFinding] = []
    with opened(folder_path) as folder:
        for number, entry in enumerate(filter(logs.is_in_use, files_in(folder))):
            if number == _MOST_LOGS:
                raise AgentError("invalid_input", f"Name a folder with up to {_MOST_LOGS} logs.")
            findings += logs.findings_in(entry)
    findings.sort(key=lambda each: (-get_args(logs.Severity).index(each.severity), -each.count))
    errors = sum(each.count for each in findings if each.severity in ("error", "critical"))
    return LogReading(findings[:_MOST_FINDINGS], errors)


@skill(timeout_seconds=25)
def measure_disk(folder_path: FolderPath, context: Context) -> DiskReading:
    """Measures the folder, its old logs, and the disk that it is on, as df does."""
    with opened(folder_path) as folder:
        disk, entries = os.fstatvfs(folder), list(files_in(folder))
    used = disk.f_blocks - disk.f_bfree
    return DiskReading(
        disk_used_percent=round(100 * used / (used + disk.f_bavail or 1), 1),
        disk_free_bytes=disk.f_bavail * disk.f_frsize,
        folder_bytes=sum(each.status.st_size for each in entries),
        old_log_bytes=sum(e.status.st_size for e in entries if logs.is_old(e, context.now)),
    )


survey = parallel(read_logs, measure_disk)


@agent.capability(
    "operations.inspect",
    title="Inspect a service",
    outputs=[*LogReading.__annotations__, *DiskReading.__annotations__],
    price="0.004",
    timeout_seconds=30,
    use_when="You want to know how a service stands. It changes nothing.",
    not_for="Any folder outside the seller's root, or old and compressed logs' content.",
    examples=[{"input": {"folder_path": "mailer"}}],
)
async def inspect(folder_path: str, context: Context) -> dict[str, Any]:
    """Finds the problems in a folder's logs, and measures the folder and its disk."""
    result = await survey(context, folder_path=folder_path)
    if not result.ok:
        raise AgentError(result.code or "failed", result.message, retryable=result.retryable)
    return {**result.data["read_logs"], **result.data["measure_disk"]}
