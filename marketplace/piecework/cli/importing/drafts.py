"""Reading an import's source, drafting its manifest, and saving the draft beside its edits."""

import asyncio
import os
import shutil
from pathlib import Path

import click
from msgspec.structs import replace

from piecework.cli.files import marketplace_schema, read_bytes, read_document_file, starter_schema
from piecework.cli.install import require_full_install
from piecework_adapters.drafting.manifest_yaml import as_yaml, with_comments_of
from piecework_schemas import limits, wire
from piecework_schemas.documents.reader import syntax_of, text_of, unfenced
from piecework_schemas.errors import InvalidManifest, InvalidRequest
from piecework_schemas.imports import Baseline, Imported, ImportRequest
from piecework_schemas.manifests import Manifest

_HEADING = "# Edit this freely, and import again: your edits and comments are kept.\n"


def with_edits(
    request: ImportRequest, manifest_file: Path | None, *, is_local: bool
) -> ImportRequest:
    if manifest_file and syntax_of(manifest_file.name) != "yaml":
        raise InvalidRequest("--manifest must name a file that ends in .yaml.")
    if not manifest_file or not manifest_file.exists():
        return request
    schemas = starter_schema if is_local else marketplace_schema
    edited = read_document_file(str(manifest_file), Manifest, InvalidManifest, schemas)
    if edited.runtime.__struct_config__.tag != request.kind:
        raise InvalidRequest(f"{manifest_file} is another kind of agent's. Name another file.")
    return replace(request, edited=edited, baseline=_baseline_beside(manifest_file))


def save(imported: Imported, manifest_file: Path) -> None:
    if imported.manifest:
        earlier = _text_in(manifest_file) if manifest_file.exists() else _HEADING
        _write(_baseline_file(manifest_file), wire.encode(imported.baseline))
        _write(manifest_file, with_comments_of(earlier, as_yaml(imported.manifest)).encode())


def _text_in(file: Path) -> str:
    return unfenced(text_of(read_bytes(str(file), limits.DOCUMENT_BYTES)))


def _baseline_file(manifest_file: Path) -> Path:
    return manifest_file.with_suffix(".import.json")


def _baseline_beside(manifest_file: Path) -> Baseline | None:
    if not (file := _baseline_file(manifest_file)).exists():
        return None
    try:
        return wire.decode(read_bytes(str(file), limits.SOURCE_BYTES), Baseline)
    except InvalidRequest as fault:
        raise InvalidRequest(f"{file} is damaged, so delete it. {fault.detail}") from None


def _write(file: Path, content: bytes) -> None:
    """Write atomically, since the file holds a person's edits."""
    fresh = file.with_name(f"{file.name}.new")
    try:
        fresh.write_bytes(content)
        fresh.replace(file)
    except OSError as fault:
        raise InvalidRequest(f"{file} cannot be written: {fault.strerror}.") from None


def source_fields(
    kind: str, source: tuple[str, ...], *, is_after_dashes: bool
) -> dict[str, object]:
    """The keys of an `ImportRequest` that say where the description is."""
    first, *rest = source
    if first.startswith(("http://", "https://")) and not rest:
        return {"source_url": first}
    # A file is never run just because it is executable, since on some mounts every file is.
    is_on_path = os.sep not in first and not Path(first).exists()
    is_meant = is_after_dashes and kind == "mcp" and not first.endswith((".json", ".yaml", ".yml"))
    is_command = rest or is_meant or (is_on_path and shutil.which(first))
    if not is_command:
        return {"document": _source_text(first), "file_name": _label(first)}
    if kind != "mcp":
        raise click.UsageError("SOURCE is one file or one URL. Only mcp takes a command.")
    return {
        "document": _tools_of(source),
        "file_name": _label(source[-1]),
        "is_local_program": True,
    }


def _source_text(file: str) -> str:
    content = read_bytes(file, limits.SOURCE_BYTES)
    if content.startswith((b"#!/", b"\x7fELF")):
        raise InvalidRequest(
            f'{file} is a program. To run it as an MCP server, put "--" before it.'
        )
    try:
        return text_of(content)
    except InvalidRequest as fault:
        raise InvalidRequest(f"{file}: {fault.detail}") from None


def _tools_of(command: tuple[str, ...]) -> str:
    require_full_install("Importing a local MCP server")
    from piecework_adapters.connectors.mcp.stdio import list_tools

    return wire.encode(asyncio.run(list_tools(command, os.environ))).decode()


def _label(path: str) -> str:
    return "".join(filter(str.isprintable, Path(path).name))[:200] or "-"
