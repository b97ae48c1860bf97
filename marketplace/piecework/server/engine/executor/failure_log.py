"""A step's failures so far, from which its error is made if it fails for good."""

from collections.abc import Iterable

from piecework_schemas.tasks import Problem


class FailureLog:
    def __init__(self) -> None:
        #: If set, the error that stops any further candidate from being tried.
        self.final_error: Problem | None = None
        self._code = "agent_failed"
        self._reasons: list[str] = []

    def note(self, reason: str, code: str | None = None) -> None:
        """The last code given becomes the step's error code."""
        self._reasons.append(reason)
        self._code = code or self._code

    def problem(self, left_out: Iterable[str]) -> Problem:
        """`left_out` says why other listings were not among the candidates."""
        if self.final_error:
            return self.final_error
        reasons = [*dict.fromkeys(self._reasons), *left_out]
        detail = " ".join(reason.rstrip(".") + "." for reason in reasons)
        return Problem(self._code, f"No agent gave a verified result. {detail}".strip())
