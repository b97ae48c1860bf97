"""A dialogue's values: the slots that a customer fills, and what is derived from them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from piecework_schemas import wire
from piecework_schemas.errors import InvalidManifest, InvalidRequest, choose_one_of, quoted

Values = dict[str, Any]


class Slots:
    """A value may depend only on those before it, so one pass in order settles them all."""

    def __init__(
        self, slots: Mapping[str, Sequence[str]], derived: Sequence[Callable[..., Any]]
    ) -> None:
        self._slots = tuple(slots)
        self._rules = {rule.__name__: rule for rule in derived}
        self._sources: dict[str, Sequence[str]] = {}
        for name, sources in slots.items():
            self._declare(name, sources)
        for rule in derived:
            self._declare(rule.__name__, tuple(inspect.signature(rule).parameters))

    def _declare(self, name: str, sources: Sequence[str]) -> None:
        if name in self._sources:
            raise InvalidManifest(f"A dialogue has two values named {quoted(name)}. Rename one.")
        for source in sources:
            if source not in self._sources:
                raise InvalidManifest(
                    f"{quoted(name)} depends on {quoted(source)}, which is not declared before it."
                    f"{choose_one_of(self._sources)}"
                )
        self._sources[name] = sources

    def filled(self, before: Values, given: Mapping[str, Any]) -> Values:
        """Each value, with None for one that is missing. All are plain JSON, as when stored."""
        if unknown := given.keys() - self._slots:
            raise InvalidRequest(
                f"The parser reported {quoted(min(unknown))}, which is not a slot."
                f"{choose_one_of(self._slots)}"
            )
        after: Values = {}
        for name in self._sources:
            value = given[name] if name in given else self._carried(name, before, after)
            after[name] = wire.to_plain(value)
        return after

    def _carried(self, name: str, before: Values, after: Values) -> Any:
        sources, value = self._sources[name], before.get(name)
        changed = [source for source in sources if before.get(source) != after[source]]
        if name not in self._rules:
            # Slots come in any order, so a source's first filling contradicts nothing.
            return None if any(before.get(source) is not None for source in changed) else value
        if changed or value is None:
            return self._rules[name](**{source: after[source] for source in sources})
        return value
