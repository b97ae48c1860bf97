"""The result of one health check."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct

from piecework_schemas.errors import PieceworkError

_HARMLESS_SKEW_SECONDS = 5


class CheckResult(Struct, frozen=True):
    check: str
    #: A fault stops something from working, or puts the books at risk.
    status: Literal["ok", "warning", "fault", "skipped"]
    #: What was found and, if it is wrong, how to fix it. Never a secret.
    detail: str


def ok(check: str, detail: str) -> CheckResult:
    return CheckResult(check, "ok", detail)


def warning(check: str, detail: str) -> CheckResult:
    return CheckResult(check, "warning", detail)


def fault(check: str, detail: str) -> CheckResult:
    return CheckResult(check, "fault", detail)


def skipped(check: str, detail: str) -> CheckResult:
    return CheckResult(check, "skipped", detail)


def run_check(check: str, probe: Callable[[], CheckResult]) -> CheckResult:
    """Run a check. An error becomes a fault, with the message that the real command would give."""
    try:
        return probe()
    except PieceworkError as refusal:
        return fault(check, refusal.detail)
    except OSError as error:
        subject = f"{error.filename}: " if error.filename else ""
        return fault(check, f"{subject}{error.strerror or error}.")


def check_clock(whose: str, theirs: datetime, harmful_seconds: float, harm: str) -> CheckResult:
    ahead_seconds = (datetime.now(UTC) - theirs).total_seconds()
    if abs(ahead_seconds) <= _HARMLESS_SKEW_SECONDS:
        return ok("Clock", f"It agrees with {whose}.")
    skew = f"It is {abs(ahead_seconds):,.0f} s {'ahead of' if ahead_seconds > 0 else 'behind'}"
    kind = fault if abs(ahead_seconds) >= harmful_seconds else warning
    return kind(
        "Clock", f"{skew} {whose}. Past {harmful_seconds:g} s, {harm}. Turn on NTP on both."
    )
