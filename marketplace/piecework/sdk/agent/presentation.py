"""An agent's README and icon, read from their files. Neither they nor its title make a version."""

import ast
from itertools import accumulate
from pathlib import Path

from piecework_schemas import limits
from piecework_schemas.documents.reader import text_of
from piecework_schemas.errors import InvalidManifest, InvalidRequest
from piecework_schemas.presentation import PRESENTATION_KEYS, encode_icon

_MOST_BYTES_A_CHARACTER = 4


def readme_text(readme: str | Path, folder: Path) -> str:
    if isinstance(readme, str):
        return readme
    content = _read("readme", folder / readme, _MOST_BYTES_A_CHARACTER * limits.README_CHARS)
    try:
        return text_of(content)
    except InvalidRequest as fault:
        raise InvalidManifest(f"readme: {readme}: {fault.detail}") from None


def icon_text(icon: bytes | str | Path, folder: Path) -> str:
    return encode_icon(
        icon if isinstance(icon, bytes) else _read("icon", folder / icon, limits.ICON_BYTES)
    )


def code_without_it(file: Path) -> bytes:
    """A file's bytes, less the values of `title` and its like in any call of `Agent`."""
    code = file.read_bytes()
    try:
        calls = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call)]
    except (SyntaxError, ValueError):
        return code
    values = [
        keyword.value
        for call in calls
        if getattr(call.func, "id", None) == "Agent"
        for keyword in call.keywords
        if keyword.arg in PRESENTATION_KEYS
    ]
    starts = [0, *accumulate(map(len, code.splitlines(keepends=True)))]
    for value in sorted(values, key=lambda each: (each.lineno, each.col_offset), reverse=True):
        end = starts[(value.end_lineno or 1) - 1] + (value.end_col_offset or 0)
        code = code[: starts[value.lineno - 1] + value.col_offset] + code[end:]
    return code


def _read(key: str, path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as fault:
        raise InvalidManifest(f"{key}: {path} cannot be read: {fault.strerror}.") from None
    if len(content) > max_bytes:
        raise InvalidManifest(f"{key}: {path} is larger than the limit of {max_bytes:,} bytes.")
    return content
