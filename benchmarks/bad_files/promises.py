"""What must hold of any document, however damaged. Each trial says whether it was accepted."""

import json
import re
from contextlib import suppress
from functools import cache
from typing import Any

from msgspec.structs import asdict, replace

from piecework.rules.own_fields import require_usable_schemas
from piecework.rules.starter import starter_fields
from piecework_adapters.connectors.agents import ForeignAgent
from piecework_adapters.drafting import sources
from piecework_adapters.drafting.context import DraftContext
from piecework_adapters.drafting.drafts import draft
from piecework_adapters.drafting.manifest_yaml import as_yaml, with_comments_of
from piecework_adapters.drafting.names import listing_name
from piecework_schemas import wire
from piecework_schemas.documents.reader import read_document, text_of, unfenced
from piecework_schemas.errors import InvalidManifest, PieceworkError
from piecework_schemas.fields import DictionaryFile, Field, FiledField
from piecework_schemas.imports import Draft, ImportRequest
from piecework_schemas.manifests import Capability, Manifest
from piecework_schemas.mappings import Mapping
from piecework_schemas.workflows import Steps, Workflow

DOCUMENT_TYPES: dict[str, Any] = {
    "manifest": Manifest,
    "workflow": Workflow | Steps,
    "dictionary": DictionaryFile | list[FiledField],
}


class Broken(Exception):
    """A promise does not hold."""


def require(holds: object, promise: str) -> None:
    if not holds:
        raise Broken(promise)


def try_document(kind: str, content: bytes, encoding: str) -> bool:
    try:
        document = _read(content, kind)
    except InvalidManifest as fault:
        require(re.match(r"line \d+: ", fault.detail), "a refusal names its line")
        return False
    saved = text_of(content).replace("\n", "\r\n").encode(encoding)
    require(_read(saved, kind) == document, "it reads the same however it is saved")
    require(_read(wire.encode(document), kind) == document, "its canonical form reads back equal")
    if isinstance(document, Manifest):
        _require_rewritable(document, content)
    return True


def try_import(kind: str, content: bytes) -> Draft | None:
    try:
        request = wire.convert({"kind": kind, "document": text_of(content)}, ImportRequest)
        described = sources.document_in(request)
        agent = sources.read(request, described)
        drafted = _draft(agent, request)
    except PieceworkError:
        return None
    _require_as_json_has_it(described, content)
    capabilities = drafted.manifest.capabilities if drafted.manifest else ()
    offered = len(agent.operations) + len(agent.skipped)
    require(len(capabilities) + len(drafted.skipped) == offered, "each is imported or skipped")
    wire.encode(drafted)
    if drafted.manifest:
        _require_publishable(drafted.manifest)
        again = _draft(agent, replace(request, edited=drafted.manifest, baseline=drafted.baseline))
        require(again.manifest == drafted.manifest, "importing again changes nothing")
    return drafted


@cache
def starter() -> dict[str, Field]:
    return {each.name: Field(**asdict(each), status="approved") for each in starter_fields()}


def _read(content: bytes, kind: str) -> Any:
    return read_document(content, DOCUMENT_TYPES[kind], InvalidManifest)


def _draft(agent: ForeignAgent, request: ImportRequest) -> Draft:
    return draft(agent, listing_name(request, agent), request, DraftContext(starter().values()))


def _require_rewritable(manifest: Manifest, content: bytes) -> None:
    """As `import --manifest` writes it again, over the YAML file that it was read from."""
    fresh = as_yaml(manifest)
    require(_read(fresh.encode(), "manifest") == manifest, "its YAML reads back equal")
    try:
        read_document(content, Manifest, InvalidManifest, syntax="yaml")
    except InvalidManifest:
        return
    commented = with_comments_of(unfenced(text_of(content)), fresh)
    require(_read(commented.encode(), "manifest") == manifest, "comments change nothing")


def _require_as_json_has_it(described: Any, content: bytes) -> None:
    """Versions aside, which keep their spelling, and numbers that no float holds."""
    with suppress(ValueError):
        plain = json.loads(content, parse_constant=int)
        if not re.search(rb'"version": *[-\d]|\de\d{3}|\\ud', content):
            require(described == plain, "JSON reads as the standard parser reads it")


def _require_publishable(manifest: Manifest) -> None:
    for written in (wire.encode(manifest), as_yaml(manifest).encode()):
        require(_read(written, "manifest") == manifest, "a draft passes check")
    require_usable_schemas(manifest)
    for capability in manifest.capabilities:
        fields = fields_of(capability)
        require(fields.keys() >= set(capability.all_fields), "each field is known or declared")
        Mapping(capability, fields.__getitem__)


def fields_of(capability: Capability) -> dict[str, Field]:
    own = (Field(each.name, each.description, each.schema) for each in capability.fields or ())
    return starter() | {each.name: each for each in own}
