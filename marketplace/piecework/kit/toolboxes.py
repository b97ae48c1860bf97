"""Which skills the model is shown: all of a few, or one group at a time of many."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from types import MappingProxyType

from piecework.kit.json_schemas import Schema
from piecework.kit.moves import ANSWER, Tool
from piecework.kit.observations import Call
from piecework.kit.skills import Skill
from piecework_schemas.errors import InvalidManifest, choose_one_of

SKILLS_SHOWN = 20
ASK_CUSTOMER = "ask_customer"
OPEN_GROUP = "open_group"


class Toolbox:
    """Fixed once it is made, so that no task can change what another may call."""

    def __init__(self, skills: Iterable[Skill], routes: Mapping[str, Skill | str]) -> None:
        listed = list(skills)
        _require_distinct(listed)
        self.skills = MappingProxyType({each.name: each for each in listed})
        self.groups = tuple(dict.fromkeys(each.group for each in listed if each.group))
        if len(listed) > SKILLS_SHOWN:
            _require_grouped(listed)
        self._routes = [self._checked(pattern, target) for pattern, target in routes.items()]

    def route(self, message: str) -> tuple[str | None, Call | None]:
        """By the first rule that matches, the group to open and the call to make."""
        for pattern, target in self._routes:
            if found := pattern.search(message):
                if isinstance(target, str):
                    return target, None
                given = {name: text for name, text in found.groupdict().items() if text}
                return target.group if self._is_large else None, Call(target.name, given)
        return None, None

    def shown(self, group: str | None) -> list[Tool]:
        asking = Tool(
            ASK_CUSTOMER,
            "Asks the customer for something that you need and were not told.",
            _one_text("question", {}),
        )
        if group is None and not self._is_large:
            return [*map(_tool, self.skills.values()), asking]
        return [*map(_tool, self.members(group)), self._opening(), asking]

    def members(self, group: str | None) -> list[Skill]:
        return [each for each in self.skills.values() if each.group == group]

    @property
    def _is_large(self) -> bool:
        return len(self.skills) > SKILLS_SHOWN

    def _opening(self) -> Tool:
        lines = (
            f"{group}: {', '.join(each.name for each in self.members(group))}"
            for group in self.groups
        )
        description = "Gives you the tools of one group. The groups:\n" + "\n".join(lines)
        return Tool(OPEN_GROUP, description, _one_text("group", {"enum": list(self.groups)}))

    def _checked(self, pattern: str, target: Skill | str) -> tuple[re.Pattern[str], Skill | str]:
        if isinstance(target, str):
            _require_grouped(list(self.skills.values()))
            if target not in self.groups:
                raise InvalidManifest(f'There is no group "{target}".{choose_one_of(self.groups)}')
        elif target not in self.skills.values():
            raise InvalidManifest(f"A route leads to {target.name}. Add that to the skills.")
        try:
            return re.compile(pattern, re.IGNORECASE), target
        except re.error as fault:
            raise InvalidManifest(f"The route {pattern!r} is no pattern: {fault}.") from None


def _tool(skill: Skill) -> Tool:
    advice = {"Use when: ": skill.use_when, "Not for: ": skill.not_for}
    lines = [skill.description, *(label + text for label, text in advice.items() if text)]
    return Tool(skill.name, "\n".join(lines), skill.schema)


def _one_text(name: str, more: Schema) -> Schema:
    return {"type": "object", "properties": {name: {"type": "string", **more}}, "required": [name]}


def _require_distinct(skills: list[Skill]) -> None:
    for each in skills:
        if not isinstance(each, Skill):
            raise InvalidManifest(f"{each!r} is not a skill. Put @skill on it.")
    names = Counter([ANSWER, ASK_CUSTOMER, OPEN_GROUP, *(each.name for each in skills)])
    for name, count in names.items():
        if count > 1:
            raise InvalidManifest(f'The name "{name}" is taken. Give the skill another name=.')


def _require_grouped(skills: list[Skill]) -> None:
    if loose := [each.name for each in skills if not each.group]:
        raise InvalidManifest(
            f"Give {loose[0]} a group=. Every skill needs one where there are more than "
            f"{SKILLS_SHOWN}, or where a route leads to a group."
        )
    for group, count in Counter(each.group for each in skills).items():
        if count > SKILLS_SHOWN:
            raise InvalidManifest(f'"{group}" has {count} skills. A group may have {SKILLS_SHOWN}.')
