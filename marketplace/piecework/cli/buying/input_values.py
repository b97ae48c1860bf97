"""One field's value, from what follows `name=` on the command line."""

from piecework.cli.files import read_text, shown
from piecework_schemas import limits
from piecework_schemas.documents import read_value, syntax_of
from piecework_schemas.errors import InvalidInput, TooLarge, quoted
from piecework_schemas.fields import Field
from piecework_schemas.files import SEND_AS_FILE
from piecework_schemas.schema_values import branches, types_of

_EXPECTED = {
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": 'a JSON list, like ["a", "b"]',
    "object": 'a JSON object, like {"a": 1}',
}
#: A text with one of these is a code or an address, of which its file's last line end is no part.
_FORMS = frozenset({"enum", "const", "format", "pattern"})


def value_of(given: str, field: Field) -> object:
    """Text if the field allows, and else JSON. A file may be YAML or TOML, if it is named so."""
    if names_a_file(given):
        return _value_in(given[1:], field)
    text, kinds = given.removeprefix("@"), types_of(field.schema)
    try:
        return text if "string" in kinds else read_value(text, "json")
    except InvalidInput as fault:
        if not kinds:
            return text
        cause = f" {fault.detail.removeprefix('line 1: ')}" if text.startswith(("[", "{")) else ""
    expected = " or ".join(words for kind, words in _EXPECTED.items() if kind in kinds)
    raise InvalidInput(f"{field.name}: {quoted(text)} is not {expected or 'JSON'}.{cause}")


def names_a_file(given: str) -> bool:
    return given.startswith("@") and not given.startswith("@@")


def _value_in(file: str, field: Field) -> object:
    text, kinds, syntax = _text_in(file), types_of(field.schema), syntax_of(file)
    if "string" in kinds:
        has_form = any(_FORMS & each.keys() for each in branches(field.schema))
        return text.rstrip("\n") if has_form else text
    try:
        return read_value(text, syntax or "json", field.schema)
    except InvalidInput as fault:
        if not (kinds or syntax):
            return text
        raise InvalidInput(f"{field.name}: {shown(file)}: {fault.detail}") from None


def _text_in(file: str) -> str:
    try:
        return read_text(file, limits.TEXT_FILE_BYTES)
    except TooLarge as fault:
        raise TooLarge(f"{fault.detail} {SEND_AS_FILE}") from None
