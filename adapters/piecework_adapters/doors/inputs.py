"""From a message, which has words and perhaps data and files, to a capability's fields."""

from collections.abc import Sequence

import msgspec

from piecework_adapters.doors.counter import Attachment, Files
from piecework_adapters.doors.offerings import Json, Offering, Side
from piecework_schemas import limits
from piecework_schemas.errors import InvalidInput, TooLarge
from piecework_schemas.fields import Field


class UnwantedFile(InvalidInput):
    """The capability has no field for a file that came with the message."""


class Contents(msgspec.Struct):
    texts: list[str] = []
    fields: Json = {}
    #: Each is new, or the id of a file that the account has.
    files: list[Attachment | str] = []

    @property
    def text(self) -> str:
        return "\n".join(self.texts)


async def input_for(offering: Offering, contents: Contents, files: Files) -> Json:
    given = await with_files(offering.inputs, contents, files)
    missing = [field for field in offering.inputs.required if field.name not in given]
    if not contents.texts:
        return given
    if takes_words(missing, files):
        return given | {missing[0].name: contents.text}
    if (written := json_object(contents.text)) is not None:
        return written | given
    if missing:
        raise InvalidInput(
            f'"{offering.id}" takes more than one text. Send a JSON object that has '
            f"{', '.join(field.name for field in missing)}."
        )
    unset = [field for field in offering.inputs.optional if field.name not in given]
    if not contents.fields and takes_words(unset, files):
        return given | {unset[0].name: contents.text}
    if contents.text.strip():
        raise InvalidInput(
            f'"{offering.id}" has no field left for the text of the message, so its agent would '
            "not get it. Leave the text empty, or make it a JSON object of fields."
        )
    return given


async def with_files(side: Side, contents: Contents, files: Files) -> Json:
    """The files fill the empty file fields in order. A list takes all that are left."""
    if len(contents.files) > limits.FILES_PER_STEP:
        raise TooLarge(f"A message may have {limits.FILES_PER_STEP} files. Upload them instead.")
    given, left = dict(contents.fields), list(contents.files)
    empty = [field for field in side.fields if field.name not in given and files.is_file(field)]
    if len(left) > len(empty) and not any(map(_is_list, empty)):
        raise UnwantedFile(
            f"The message has more files ({len(left)}) than there are fields for ({len(empty)}). "
            "Send fewer, or choose a capability that takes them."
        )
    ids = [each if isinstance(each, str) else await files.keep(each) for each in left]
    for field in sorted(empty, key=_is_list):
        if ids:
            given[field.name], ids = (ids, []) if _is_list(field) else (ids[0], ids[1:])
    return given


def takes_words(fields: Sequence[Field], files: Files) -> bool:
    """Whether these fields are just one text."""
    is_one_string = len(fields) == 1 and fields[0].schema.get("type") == "string"
    return is_one_string and not files.is_file(fields[0])


def json_object(text: str) -> Json | None:
    try:
        return msgspec.json.decode(text, type=Json)
    except (msgspec.DecodeError, RecursionError):
        return None


def _is_list(field: Field) -> bool:
    return field.schema.get("type") == "array"
