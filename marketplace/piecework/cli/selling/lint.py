"""Warnings on what is well formed, but would make a planner or a model choose badly."""

import re
from collections.abc import Iterable, Iterator, Sequence

from piecework.kit.skills import Skill
from piecework_schemas.manifests import Manifest

REQUIRED_PARAMETERS = 5
_FEWEST_WORDS = 3
_FEWEST_TELLING_WORDS = 2
#: Chinese and Japanese have no spaces, and about two characters to a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]{1,2}|[^\W_\u3040-\u30ff\u3400-\u9fff]+")
_HEDGE = re.compile(r"\b(?:stuff|various|miscellaneous|misc|whatever|tbd|fixme)\b", re.IGNORECASE)
_EMPTY_WORDS = re.compile(
    r"an?|the|this|that|it|its|is|of|to|for|and|or|in|on|with|some|any|all|given|etc|general"
    r"|do|does|data|info|information|something|useful|process(?:es)?"
    r"|(?:get|handle|help|helper|manage|perform|return|run|use|work|thing|tool|skill|function"
    r"|agent|task|input|output|result|request|operation|user)s?"
)
_SAY_MORE = "Say what it takes, what it gives, and when to choose it."


def lint_warnings(manifest: Manifest, skills: Sequence[Skill]) -> Iterator[str]:
    for capability in manifest.capabilities:
        yield from _on_each(capability.id, capability.description, capability.inputs)
    yield from _on_twins((each.id, each.description) for each in manifest.capabilities)
    for skill in skills:
        schema, name = skill.schema, f"the skill {skill.name}"
        yield from _on_each(name, skill.description, schema["required"])
        for parameter, own in schema["properties"].items():
            if not any(
                each.keys() & {"description", "enum"} for each in (own, *own.get("anyOf", ()))
            ):
                yield f'{name}: "{parameter}" has no description. Use Annotated[TYPE, "..."].'
    yield from _on_twins((f"the skill {each.name}", each.description) for each in skills)


def _on_each(name: str, description: str, required: Sequence[str]) -> Iterator[str]:
    if _is_vague(description):
        yield f"{name}: its description is vague. {_SAY_MORE}"
    if len(required) > REQUIRED_PARAMETERS:
        yield (
            f"{name}: it requires {len(required)} parameters, and callers go wrong past "
            f"{REQUIRED_PARAMETERS}. Give some a default, or split it."
        )


def _on_twins(described: Iterable[tuple[str, str]]) -> Iterator[str]:
    first: dict[str, str] = {}
    for name, description in described:
        if (twin := first.setdefault(description.casefold(), name)) != name:
            yield f"{name}: it has the same description as {twin}. Say how they differ."


def _is_vague(description: str) -> bool:
    words = _WORD.findall(description.casefold())
    telling = {word for word in words if not _EMPTY_WORDS.fullmatch(word)}
    is_thin = len(words) < _FEWEST_WORDS or len(telling) < _FEWEST_TELLING_WORDS
    return is_thin or bool(_HEDGE.search(description))
