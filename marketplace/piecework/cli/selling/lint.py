"""Lint warnings for descriptions and parameters that would mislead a planner or an LLM."""

import re
from collections.abc import Iterable, Iterator, Sequence

from piecework.kit.skills import Skill
from piecework_schemas.manifests import Manifest

_MAX_REQUIRED_PARAMETERS = 5
_MIN_WORDS = 3
_MIN_CONTENT_WORDS = 2
#: Chinese and Japanese have no spaces, and about two characters to a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]{1,2}|[^\W_\u3040-\u30ff\u3400-\u9fff]+")
_VAGUE_WORDS = re.compile(
    r"\b(?:stuff|various|miscellaneous|misc|whatever|tbd|fixme)\b", re.IGNORECASE
)
_FILLER_WORDS = re.compile(
    r"an?|the|this|that|it|its|is|of|to|for|and|or|in|on|with|some|any|all|given|etc|general"
    r"|do|does|data|info|information|something|useful|process(?:es)?"
    r"|(?:get|handle|help|helper|manage|perform|return|run|use|work|thing|tool|skill|function"
    r"|agent|task|input|output|result|request|operation|user)s?"
)
_SAY_MORE = "Say what it takes, what it gives, and when to choose it."


def lint_warnings(manifest: Manifest, skills: Sequence[Skill]) -> Iterator[str]:
    for capability in manifest.capabilities:
        yield from _description_warnings(capability.id, capability.description, capability.inputs)
    yield from _duplicate_warnings((each.id, each.description) for each in manifest.capabilities)
    for skill in skills:
        schema, name = skill.schema, f"the skill {skill.name}"
        yield from _description_warnings(name, skill.description, schema["required"])
        for parameter, own in schema["properties"].items():
            if not any(
                each.keys() & {"description", "enum"} for each in (own, *own.get("anyOf", ()))
            ):
                yield f'{name}: "{parameter}" has no description. Use Annotated[TYPE, "..."].'
    yield from _duplicate_warnings((f"the skill {each.name}", each.description) for each in skills)


def _description_warnings(name: str, description: str, required: Sequence[str]) -> Iterator[str]:
    if _is_vague(description):
        yield f"{name}: its description is vague. {_SAY_MORE}"
    if len(required) > _MAX_REQUIRED_PARAMETERS:
        yield (
            f"{name}: it requires {len(required)} parameters, and callers go wrong past "
            f"{_MAX_REQUIRED_PARAMETERS}. Give some a default, or split it."
        )


def _duplicate_warnings(described: Iterable[tuple[str, str]]) -> Iterator[str]:
    first: dict[str, str] = {}
    for name, description in described:
        if (original := first.setdefault(description.casefold(), name)) != name:
            yield f"{name}: it has the same description as {original}. Say how they differ."


def _is_vague(description: str) -> bool:
    words = _WORD.findall(description.casefold())
    content_words = {word for word in words if not _FILLER_WORDS.fullmatch(word)}
    is_too_short = len(words) < _MIN_WORDS or len(content_words) < _MIN_CONTENT_WORDS
    return is_too_short or bool(_VAGUE_WORDS.search(description))
