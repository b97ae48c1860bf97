"""What has gone wrong with a step so far, and what its customer is told if it fails for good."""

from collections.abc import Iterable

from piecework_schemas.tasks import Problem


class Setbacks:
    def __init__(self) -> None:
        #: Why no further candidate gets a turn, where that is so.
        self.last_word: Problem | None = None
        self._code = "agent_failed"
        self._reasons: list[str] = []

    def note(self, reason: str, code: str | None = None) -> None:
        """The latest code is the step's."""
        self._reasons.append(reason)
        self._code = code or self._code

    def problem(self, left_out: Iterable[str]) -> Problem:
        """`left_out` says why rivals that could have stood in were never among the candidates."""
        if self.last_word:
            return self.last_word
        reasons = [*dict.fromkeys(self._reasons), *left_out]
        detail = " ".join(reason.rstrip(".") + "." for reason in reasons)
        return Problem(self._code, f"No agent gave a verified result. {detail}".strip())
