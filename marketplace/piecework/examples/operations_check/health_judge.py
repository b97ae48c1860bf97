"""`operations.judge`: a verdict by rule, and its likely cause."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from piecework import Agent, Context
from piecework.examples.model_help import TIMEOUT_SECONDS, ask_model, with_tokens
from piecework.examples.operations_check.logs import LogFinding
from piecework.examples.text import clipped, counted, sentence

Health = Literal["healthy", "degraded", "failing"]

_FULL_PERCENT = 99
_OLD_LOG_BYTES = 1024 * 1024
_FINDINGS_TOLD = 3
_CAUSES = {
    r"no space left|disk (?:is )?full|quota exceeded": "the disk ran out of space",
    r"out of memory|memoryerror|cannot allocate": "memory ran out",
    r"connection refused|unreachable|could not connect": "a service that it needs is down",
    r"timed? ?out": "a service that it needs is slow",
    r"certificate": "a certificate is expired or not trusted",
    r"permission denied|authentication failed": "a permission or a credential is wrong",
    r"too many open files": "it is leaking files or connections",
}
_INSTRUCTIONS = "Tell an engineer on call the likely cause, its evidence, and what to check first."

agent = Agent(
    "health-judge",
    version="1.1.0",
    description="Judges a service by its logs and disk.",
    title="Health judge",
    categories=["code"],
    readme=Path("../readmes/health-judge.md"),
)


@dataclass
class Verdict:
    health_status: Health
    diagnosis: str
    repair_advised: bool


@dataclass
class _Explanation:
    paragraph: str


@agent.capability(
    "operations.judge",
    title="Make a diagnosis",
    price=with_tokens("0.004"),
    timeout_seconds=TIMEOUT_SECONDS,
    use_when="You have an inspection, and must decide whether to act.",
    not_for="Faults that leave no trace in the logs or on the disk.",
    examples=[
        {
            "input": {
                "log_findings": [
                    {"severity": "error", "message": "Connection refused", "count": 12}
                ],
                "disk_used_percent": 61.5,
                "old_log_bytes": 0,
            }
        }
    ],
)
async def judge(
    log_findings: list[LogFinding],
    disk_used_percent: float,
    old_log_bytes: int,
    context: Context,
    disk_limit_percent: float = 90,
) -> Verdict:
    """Says whether a service is healthy, degraded or failing, why, and whether to repair it."""
    is_tight = disk_used_percent > disk_limit_percent
    repair_advised = old_log_bytes >= (1 if is_tight else _OLD_LOG_BYTES)
    symptoms = list(_in_logs(log_findings))
    if is_tight:
        disk: Health = "failing" if disk_used_percent >= _FULL_PERCENT else "degraded"
        symptoms.append((disk, f"The disk is {disk_used_percent:g}% full."))
    if repair_advised:
        symptoms.append(("degraded", f"Old logs take {old_log_bytes:,} bytes, uncompressed."))
    if not symptoms:
        return Verdict("healthy", f"No errors, and the disk is {disk_used_percent:g}% full.", False)
    health: Health = "failing" if any(each == "failing" for each, _ in symptoms) else "degraded"
    return Verdict(
        health, await _explained([text for _, text in symptoms], context), repair_advised
    )


def _in_logs(findings: list[LogFinding]) -> Iterator[tuple[Health, str]]:
    grave = [each for each in findings if each.severity in ("critical", "error")]
    grave.sort(key=lambda each: (each.severity != "critical", -each.count))
    for each in grave[:_FINDINGS_TOLD]:
        line = clipped(each.message, 300)
        text = f"{clipped(each.file) or 'A log'}, {counted(each.count, 'time')}: {sentence(line)}"
        causes = (cause for sign, cause in _CAUSES.items() if re.search(sign, line, re.IGNORECASE))
        if cause := next(causes, None):
            text += f" Most likely {cause}."
        yield "failing" if each.severity == "critical" else "degraded", text


async def _explained(symptoms: list[str], context: Context) -> str:
    """A model may add an explanation. It decides nothing, since anyone can write to a log."""
    told = await ask_model(_Explanation, _INSTRUCTIONS, symptoms, context)
    return "\n".join([*symptoms, clipped(told.paragraph, 1_000) if told else ""]).strip()
