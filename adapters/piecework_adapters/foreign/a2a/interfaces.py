"""Where and how a card's agent is called. Cards misstate their versions, so shape decides."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from yarl import URL

from piecework_adapters.foreign.agents import Origin
from piecework_adapters.foreign.locations import is_local, is_saved_file
from piecework_adapters.foreign.loose import listed
from piecework_adapters.foreign.offers import Json, text_at
from piecework_adapters.outbound import http_url
from piecework_schemas import limits
from piecework_schemas.runtimes.a2a import Binding, Protocol

WELL_KNOWN = ("/.well-known/agent-card.json", "/.well-known/agent.json")
_BINDINGS: dict[str, Binding] = {"": "jsonrpc", "JSONRPC": "jsonrpc", "HTTPJSON": "rest"}


class Interface(Struct, frozen=True):
    url: str | None = None
    protocol: Protocol = "0.3"
    #: None for one that is not spoken here, such as gRPC.
    binding: Binding | None = "jsonrpc"
    tenant: str | None = None


def chosen(card: Json, origin: Origin) -> tuple[Interface, list[str]]:
    """The interface to call, and what its publisher should know of that choice."""
    best, warnings = min(_interfaces(card), key=_rank), []
    if best.binding is None:
        warnings.append("The card offers neither JSON-RPC nor HTTP+JSON. JSON-RPC will be tried.")
    url = origin.url or _address(best.url, origin.source_url)
    if url is None:
        warnings.append("The card has no address that others can reach. Give one with --url.")
    elif not origin.url and best.url and url != best.url:
        warnings.append(
            "The card names an address other than the one that you gave. Yours will be called. "
            "If the agent answers at another path, give that with --url."
        )
    return replace(best, url=url), warnings


def base_of(source_url: str) -> URL | None:
    """The agent's address as its publisher gave it. None for a card that is a file somewhere."""
    url = URL(source_url)
    for suffix in WELL_KNOWN:
        if url.raw_path.endswith(suffix):
            path = url.raw_path.removesuffix(suffix) or "/"
            return url.with_path(path, encoded=True, keep_query=True)
    return None if is_saved_file(url.path) else url


def _interfaces(card: Json) -> list[Interface]:
    newer = listed(card.get("supportedInterfaces") or card.get("supported_interfaces"))
    older = listed(card.get("additionalInterfaces")) + listed(card.get("interfaces"))
    main = {"url": card.get("url"), "transport": card.get("preferredTransport")}
    if card.get("url") or not (newer or older):
        older.insert(0, main)
    return [_interface(each, "1.0") for each in newer] + [_interface(each, "0.3") for each in older]


def _interface(entry: Any, by_shape: Protocol) -> Interface:
    binding = text_at(entry, "protocolBinding", "protocol_binding", "transport", "type")
    is_older = text_at(entry, "protocolVersion", "protocol_version").startswith("0")
    return Interface(
        text_at(entry, "url", "baseUrl").strip() or None,
        "0.3" if is_older else by_shape,
        _BINDINGS.get("".join(filter(str.isalpha, binding)).upper()),
        text_at(entry, "tenant") or None,
    )


def _rank(interface: Interface) -> tuple[bool, bool, bool]:
    return interface.binding is None, interface.binding != "jsonrpc", interface.protocol != "1.0"


def _address(advertised: str | None, source_url: str | None) -> str | None:
    """A card may lead below its publisher's address, but never take the credential elsewhere."""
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
