"""What a listing shows of how right its results are, and the plain words for each check."""

from collections.abc import Collection
from typing import Annotated, Literal

from msgspec import Meta, Struct

AccuracyStanding = Literal["unchecked", "probation", "trusted", "disputed", "quarantined"]


class AccuracyCounts(Struct, frozen=True):
    """Results that rivals, answer keys, a checker, the judge or a dispute gave a verdict on."""

    checked: int = 0
    wrong: Annotated[int, Meta(description="How many of those were found wrong.")] = 0


STANDING_LABELS: dict[AccuracyStanding, str] = {
    "unchecked": "Not checked for accuracy",
    "probation": "On probation",
    "trusted": "Trusted",
    "disputed": "Accuracy disputed",
    "quarantined": "Quarantined",
}
_CHECKS = {
    "agreement": "another seller's answer",
    "answer_key": "an answer key",
    "checker": "an independent checker",
    "judge": "a judging model",
}


def accuracy_label(standing: AccuracyStanding, counts: AccuracyCounts) -> str:
    """A listing's standing with the counts behind it."""
    if not counts.checked:
        return STANDING_LABELS[standing]
    label = "Too few checks to tell" if standing == "unchecked" else STANDING_LABELS[standing]
    return f"{label} ({counts.wrong:,} wrong of {counts.checked:,} checked)"


def checks_label(checked_by: Collection[str]) -> str | None:
    """What a step's result was checked by. None for a step that has no result."""
    if beyond_form := [words for check, words in _CHECKS.items() if check in checked_by]:
        return f"Checked for form, and by {' and '.join(beyond_form)}"
    return "Checked for form only, not for accuracy" if checked_by else None
