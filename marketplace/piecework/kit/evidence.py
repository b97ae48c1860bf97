"""What a run of the loop has been told, against which the model's claims are checked."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime

from piecework.kit.figures import claimed_in, figures_in
from piecework.kit.memories import Memory
from piecework.kit.observations import Call, Observation
from piecework.kit.skills import Skill
from piecework.kit.trimming import as_json


class Evidence:
    def __init__(self, instructions: str, said: str, memory: Memory) -> None:
        self._words = f"{instructions}\n{said}"
        self._memory = memory
        #: This run's own, oldest first.
        self.observations: list[Observation] = []

    def unfounded(self, answer: str, now: datetime) -> list[str]:
        """Its figures that neither a fresh result, the customer nor the instructions gave."""
        known = {*figures_in(self._words), *self._memory.customers_figures()}
        for each in self._all_observations():
            known.update(() if each.is_stale(now) else each.figures())
        claimed = claimed_in(answer.replace(f"{now:%Y-%m-%d}", ""))
        return [figure for figure in claimed if figure not in known]

    def open_question(self, skill: Skill, call: Call) -> str | None:
        """The question for the first of its slots that the call leaves out or guesses."""
        required = {each.name for each in skill._parameters if each.required}
        for name, question in skill.asks.items():
            value = (call.arguments or {}).get(name)
            if name in required if value is None else not self._was_told(value):
                return question
        return None

    def _was_told(self, value: object) -> bool:
        words = [self._words, *self._memory.words()]
        return all(_stands_in(text, words) or self._was_found(text) for text in _texts(value))

    def _was_found(self, text: str) -> bool:
        """Not by a call that was given it, as a result may repeat what the model made up."""
        return any(
            _stands_in(text, _texts(each.result.data))
            and not _stands_in(text, _texts(each.call.arguments))
            for each in self._all_observations()
            if each.result.ok
        )

    def _all_observations(self) -> list[Observation]:
        return self._memory.observations() + self.observations


def _stands_in(text: str, told: Iterable[str]) -> bool:
    """As a whole: "44" is not in "4417"."""
    words = text.casefold().split()
    pattern = r"(?<![a-z0-9])" + r"\s+".join(map(re.escape, words)) + r"(?![a-z0-9])"
    return bool(words and re.search(pattern, "\n".join(told).casefold()))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, list | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
    else:
        yield value if isinstance(value, str) else as_json(value).removesuffix(".0")
