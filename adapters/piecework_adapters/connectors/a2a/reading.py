"""Reads an A2A agent card of version 0.2, 0.3 or 1.0: its skills, and the interface to call.

Cards often state the wrong version, so the version is inferred from their shape.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from yarl import URL

from piecework_adapters.connectors import tool_lists
from piecework_adapters.connectors.agents import ForeignAgent, ForeignField, Operation, Source
from piecework_adapters.connectors.documents import as_dict, as_list, is_local, is_saved_file
from piecework_adapters.connectors.parts import (
    TEXT,
    files_field,
    other_data_field,
    other_text_field,
    text_field,
)
from piecework_adapters.connectors.tool_lists import Json, Signatures, text_at
from piecework_adapters.gateways.extensions import SKILL_SCHEMAS
from piecework_adapters.net.outbound import http_url
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.runtimes import A2aRuntime, Binding, Protocol

WELL_KNOWN = ("/.well-known/agent-card.json", "/.well-known/agent.json")
_BINDINGS: dict[str, Binding] = {"": "jsonrpc", "JSONRPC": "jsonrpc", "HTTPJSON": "rest"}
_TIMEOUT_SECONDS = 120
#: Added to the published time-out, for the other marketplace's own overhead.
_RELAY_SECONDS = 10
_MEDIA = re.compile(r"file|image|audio|video|application/(?!.*json)", re.IGNORECASE)
_HEADER = re.compile(rf"[A-Za-z0-9_-]{{1,{limits.NAME_CHARS}}}")
_MESSAGE = "What to say to the agent, in plain words."
_REPLY = "What the agent says back."


def read(document: Any, source: Source) -> ForeignAgent:
    card = _card_in(document)
    interface, warnings = _choose_interface(card, source)
    skills = _Skills(card)
    entries = tool_lists.entries_in(card.get("skills"), "id") or [_as_one_skill(card)]
    operations, skipped = tool_lists.read_each(entries, ("id", "name"), skills.operation)

    def runtime(routes: Mapping[str, Any]) -> A2aRuntime:
        return A2aRuntime(
            url=interface.url,
            protocol=interface.protocol,
            binding=interface.binding or "jsonrpc",
            tenant=interface.tenant,
            key_header=_key_header(card),
            streaming=_streams(card),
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
    keys = as_dict(document).keys()
    ways_in = {"url", "supportedInterfaces", "capabilities"}
    return "skills" in keys or ("name" in keys and bool(keys & ways_in))


def _streams(card: Json) -> bool:
    return as_dict(card.get("capabilities")).get("streaming") is True


class _Interface(Struct, frozen=True):
    url: str | None = None
    protocol: Protocol = "0.3"
    #: None for an unsupported binding, such as gRPC.
    binding: Binding | None = "jsonrpc"
    tenant: str | None = None


def _choose_interface(card: Json, source: Source) -> tuple[_Interface, list[str]]:
    """The interface to call, and warnings for the publisher about that choice."""
    best, warnings = min(_interfaces(card), key=_rank), []
    if best.binding is None:
        warnings.append("The card offers neither JSON-RPC nor HTTP+JSON. JSON-RPC will be tried.")
    url = source.url or _address(best.url, source.source_url)
    if url is None:
        warnings.append("The card has no address that others can reach. Give one with --url.")
    elif not source.url and best.url and url != best.url:
        warnings.append(
            "The card names an address other than the one that you gave. Yours will be called. "
            "If the agent answers at another path, give that with --url."
        )
    return replace(best, url=url), warnings


def base_of(source_url: str) -> URL | None:
    """The agent's base URL, from the URL that the publisher gave. None if that is a static file."""
    url = URL(source_url)
    for suffix in WELL_KNOWN:
        if url.raw_path.endswith(suffix):
            path = url.raw_path.removesuffix(suffix) or "/"
            return url.with_path(path, encoded=True, keep_query=True)
    return None if is_saved_file(url.path) else url


def _interfaces(card: Json) -> list[_Interface]:
    newer = as_list(card.get("supportedInterfaces") or card.get("supported_interfaces"))
    older = as_list(card.get("additionalInterfaces")) + as_list(card.get("interfaces"))
    main = {"url": card.get("url"), "transport": card.get("preferredTransport")}
    if card.get("url") or not (newer or older):
        older.insert(0, main)
    return [_interface(each, "1.0") for each in newer] + [_interface(each, "0.3") for each in older]


def _interface(entry: Any, by_shape: Protocol) -> _Interface:
    binding = text_at(entry, "protocolBinding", "protocol_binding", "transport", "type")
    is_older = text_at(entry, "protocolVersion", "protocol_version").startswith("0")
    return _Interface(
        text_at(entry, "url", "baseUrl").strip() or None,
        "0.3" if is_older else by_shape,
        _BINDINGS.get("".join(filter(str.isalpha, binding)).upper()),
        text_at(entry, "tenant") or None,
    )


def _rank(interface: _Interface) -> tuple[bool, bool, bool]:
    return interface.binding is None, interface.binding != "jsonrpc", interface.protocol != "1.0"


def _address(advertised: str | None, source_url: str | None) -> str | None:
    """The URL to call.

    A card may name a path below the publisher's URL, but no other place, because the credential
    would go there.
    """
    base = base_of(source_url) if source_url else None
    url = _parsed(advertised, base)
    if base is None:
        return str(url) if url and not is_local(url) else None
    is_below = url and url.origin() == base.origin() and _folder(url).startswith(_folder(base))
    return str(url if url and is_below and (url.query or not base.query) else base)


def _folder(url: URL) -> str:
    return url.path.rstrip("/") + "/"


def _parsed(text: str | None, base: URL | None) -> URL | None:
    if not text or len(text) > limits.URL_CHARS:
        return None
    return http_url(text, base if text.startswith("/") else None)


class _Skills:
    def __init__(self, card: Json) -> None:
        self.signatures = Signatures(card)
        self._card = card
        self._schemas = _published_schemas(card)

    def operation(self, name: str, skill: Json) -> Operation:
        published = as_dict(self._schemas.get(name))
        return Operation(
            name=name,
            description=text_at(skill, "description", "name"),
            inputs=self._inputs(skill, published),
            outputs=self._outputs(skill, published),
            route=name,
            effects="none" if published.get("effects") == [] else "unknown",
            timeout_seconds=_timeout(published.get("timeoutSeconds")),
            streams=TEXT if _streams(self._card) else None,
        )

    def _inputs(self, skill: Json, published: Json) -> tuple[ForeignField, ...]:
        if published:
            declared = self.signatures.inputs(published)
            return tool_lists.with_files(declared, published.get("inputSchema"))
        declared = self.signatures.inputs(skill)
        if not any(field.name == "message" for field in declared):
            is_all = not any(field.required for field in declared)
            declared += (text_field("message", _MESSAGE, required=is_all),)
        return declared + self._files(skill)

    def _outputs(self, skill: Json, published: Json) -> tuple[ForeignField, ...]:
        if published:
            declared = self.signatures.outputs(published)
            declared = tool_lists.with_files(declared, published.get("outputSchema"))
        else:
            declared = tool_lists.allowing_empty(self.signatures.outputs(skill))
        if not any(field.required for field in declared):
            declared = (text_field("reply", _REPLY), *(f for f in declared if f.name != "reply"))
        # Cards seldom state their output modes truly.
        rest = (other_text_field(), other_data_field(), files_field())
        return declared if published else declared + rest

    def _files(self, skill: Json) -> tuple[ForeignField, ...]:
        modes = as_list(skill.get("inputModes") or self._card.get("defaultInputModes"))
        has_files = any(isinstance(mode, str) and _MEDIA.match(mode) for mode in modes)
        return (files_field(),) if has_files else ()


def _card_in(document: Any) -> Json:
    """Registries and JSON-RPC answers wrap a card in one more object."""
    wrapped = map(as_dict(document).get, ("agentCard", "agent_card", "card", "result"))
    for candidate in (*wrapped, document):
        if is_card(candidate):
            return as_dict(candidate)
    raise InvalidRequest(
        "This is not an A2A card, which is an object with a name and skills. "
        f"An agent serves its card at {WELL_KNOWN[0]}."
    )


def _as_one_skill(card: Json) -> Json:
    return {"id": "chat", "description": text_at(card, "description", "name")}


def _published_schemas(card: Json) -> Json:
    for extension in as_list(as_dict(card.get("capabilities")).get("extensions")):
        if text_at(extension, "uri") == SKILL_SCHEMAS:
            return as_dict(as_dict(extension.get("params")).get("skills"))
    return {}


def _timeout(published: object) -> int:
    if not isinstance(published, int | float) or not 0 < published <= limits.TIMEOUT_SECONDS:
        return _TIMEOUT_SECONDS
    return min(math.ceil(published) + _RELAY_SECONDS, limits.TIMEOUT_SECONDS)


def _schemes(card: Json) -> list[Json]:
    """The card's security schemes. Version 1.0 wraps each in a key that names its type."""
    schemes = map(as_dict, as_dict(card.get("securitySchemes")).values())
    return [as_dict(scheme.get("apiKeySecurityScheme")) or scheme for scheme in schemes]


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
