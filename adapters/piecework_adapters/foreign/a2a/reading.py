"""An A2A card of version 0.2, 0.3 or 1.0, as operations."""

import math
import re
from collections.abc import Mapping
from typing import Any

from piecework_adapters.doors.marks import SKILL_SCHEMAS
from piecework_adapters.foreign import offers
from piecework_adapters.foreign.a2a import interfaces
from piecework_adapters.foreign.agents import ForeignAgent, ForeignField, Operation, Origin
from piecework_adapters.foreign.loose import listed, table
from piecework_adapters.foreign.offers import Json, Signatures, text_at
from piecework_adapters.foreign.parts import files_field, text_field
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.runtimes.a2a import A2aRuntime

_TIMEOUT_SECONDS = 120
#: For another marketplace's own work, on top of its agent's time-out.
_RELAY_SECONDS = 10
_MEDIA = re.compile(r"file|image|audio|video|application/(?!.*json)", re.IGNORECASE)
_HEADER = re.compile(rf"[A-Za-z0-9_-]{{1,{limits.NAME_CHARS}}}")
_MESSAGE = "What to say to the agent, in plain words."
_REPLY = "What the agent says back."


def read(document: Any, origin: Origin) -> ForeignAgent:
    card = _card_in(document)
    interface, warnings = interfaces.chosen(card, origin)
    skills = _Skills(card)
    entries = offers.entries_in(card.get("skills"), "id") or [_as_one_skill(card)]
    operations, skipped = offers.read_each(entries, ("id", "name"), skills.operation)

    def runtime(routes: Mapping[str, Any]) -> A2aRuntime:
        return A2aRuntime(
            url=interface.url,
            protocol=interface.protocol,
            binding=interface.binding or "jsonrpc",
            tenant=interface.tenant,
            key_header=_key_header(card),
            skills=dict(routes),
        )

    return ForeignAgent(
        name=text_at(card, "name"),
        version=text_at(card, "version"),
        description=text_at(card, "description"),
        operations=operations,
        skipped=skipped,
        warnings=warnings + skills.signatures.warnings + _on_credentials(card),
        runtime=runtime,
    )


def is_card(document: Any) -> bool:
    keys = table(document).keys()
    ways_in = {"url", "supportedInterfaces", "capabilities"}
    return "skills" in keys or ("name" in keys and bool(keys & ways_in))


class _Skills:
    def __init__(self, card: Json) -> None:
        self.signatures = Signatures(card)
        self._card = card
        self._schemas = _published_schemas(card)

    def operation(self, name: str, skill: Json) -> Operation:
        published = table(self._schemas.get(name))
        return Operation(
            name=name,
            description=text_at(skill, "description", "name"),
            inputs=self._inputs(skill, published),
            outputs=self._outputs(skill, published),
            route=name,
            effects="none" if published.get("effects") == [] else "unknown",
            timeout_seconds=_timeout(published.get("timeoutSeconds")),
        )

    def _inputs(self, skill: Json, published: Json) -> tuple[ForeignField, ...]:
        if published:
            declared = self.signatures.inputs(published)
            return offers.with_files(declared, published.get("inputSchema"))
        declared = self.signatures.inputs(skill)
        if not any(field.name == "message" for field in declared):
            is_all = not any(field.required for field in declared)
            declared += (text_field("message", _MESSAGE, required=is_all),)
        return declared + self._files(skill, "inputModes", "defaultInputModes")

    def _outputs(self, skill: Json, published: Json) -> tuple[ForeignField, ...]:
        if published:
            declared = self.signatures.outputs(published)
            declared = offers.with_files(declared, published.get("outputSchema"))
        else:
            declared = offers.allowing_empty(self.signatures.outputs(skill))
            declared += self._files(skill, "outputModes", "defaultOutputModes")
        if any(field.required for field in declared):
            return declared
        return (text_field("reply", _REPLY), *(f for f in declared if f.name != "reply"))

    def _files(self, skill: Json, key: str, default_key: str) -> tuple[ForeignField, ...]:
        modes = listed(skill.get(key) or self._card.get(default_key))
        has_files = any(isinstance(mode, str) and _MEDIA.match(mode) for mode in modes)
        return (files_field(),) if has_files else ()


def _card_in(document: Any) -> Json:
    """Registries and JSON-RPC answers wrap a card in one more object."""
    wrapped = map(table(document).get, ("agentCard", "agent_card", "card", "result"))
    for candidate in (*wrapped, document):
        if is_card(candidate):
            return table(candidate)
    raise InvalidRequest(
        "This is not an A2A card, which is an object with a name and skills. "
        f"An agent serves its card at {interfaces.WELL_KNOWN[0]}."
    )


def _as_one_skill(card: Json) -> Json:
    return {"id": "chat", "description": text_at(card, "description", "name")}


def _published_schemas(card: Json) -> Json:
    for extension in listed(table(card.get("capabilities")).get("extensions")):
        if text_at(extension, "uri") == SKILL_SCHEMAS:
            return table(table(extension.get("params")).get("skills"))
    return {}


def _timeout(published: object) -> int:
    if not isinstance(published, int | float) or not 0 < published <= limits.TIMEOUT_SECONDS:
        return _TIMEOUT_SECONDS
    return min(math.ceil(published) + _RELAY_SECONDS, limits.TIMEOUT_SECONDS)


def _schemes(card: Json) -> list[Json]:
    """1.0 wraps each scheme in a key that names its type."""
    schemes = map(table, table(card.get("securitySchemes")).values())
    return [table(scheme.get("apiKeySecurityScheme")) or scheme for scheme in schemes]


def _key_header(card: Json) -> str | None:
    """Only the first scheme counts, since a listing has one credential."""
    scheme = next(iter(_schemes(card)), {})
    name, is_header = text_at(scheme, "name"), text_at(scheme, "in", "location") == "header"
    return name if is_header and _HEADER.fullmatch(name) else None


def _on_credentials(card: Json) -> list[str]:
    if not (_schemes(card) or card.get("authentication")):
        return []
    how = f"in {header}" if (header := _key_header(card)) else "as a bearer token"
    return [f"The agent asks for a credential. The listing's own is sent {how}."]
