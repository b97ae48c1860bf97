"""Reading an A2A message: its parts, its options, and the skill that it is for."""

from hashlib import sha256

from a2a.types import Message, Part, SendMessageRequest
from google.protobuf.json_format import MessageToDict
from msgspec import json

from piecework_adapters.doors.a2a_data import with_integers
from piecework_adapters.doors.counter import Attachment, Files
from piecework_adapters.doors.inputs import Contents, UnwantedFile, json_object, takes_words
from piecework_adapters.doors.offerings import Json, Listed, Offering
from piecework_adapters.doors.options import Layout, joined
from piecework_schemas.errors import InvalidInput, InvalidRequest, did_you_mean, quoted

#: A2A has no field for the skill, and clients spell it in these ways.
_SKILL_KEYS = ("skill", "skillId", "skill_id")
_SKILLS_NAMED = 20
LAYOUT = Layout(
    homes=(("params", "metadata"), ("params", "message", "metadata")),
    home_name="in the message's metadata",
    others=(*_SKILL_KEYS, "question_id"),
    data=(("params", "message", "parts", "data"),),
)


def metadata_of(request: SendMessageRequest) -> Json:
    metadata = joined(MessageToDict(request.metadata), MessageToDict(request.message.metadata))
    if checks := metadata.get("checks"):
        metadata["checks"] = with_integers(checks)
    return metadata


def digest_of(message: Message, idempotency_key: str | None) -> str:
    """Some clients use one messageId for every message, so the parts count as well."""
    said = idempotency_key or [message.message_id, *map(MessageToDict, message.parts)]
    return sha256(json.encode(said, order="sorted")).hexdigest()


def contents_of(message: Message, origin: str) -> Contents:
    contents = Contents()
    for part in message.parts:
        match part.WhichOneof("content"):
            case "data":
                contents.fields |= _fields(with_integers(MessageToDict(part.data)))
            case "text" if part.media_type == "application/json":
                contents.fields |= _fields(json_object(part.text))
            case "text":
                contents.texts.append(part.text)
            case "raw":
                contents.files.append(_attachment(part))
            case "url":
                contents.files.append(_file_id(part.url, origin))
            case _:
                raise InvalidRequest("A part needs one of text, data, raw and url.")
    return contents


def skill_for(listing: Listed, metadata: Json, contents: Contents, files: Files) -> Offering:
    """The one that is named, or else the only one that the message fits."""
    by_id = {offering.id: offering for offering in listing.offerings}
    if named := next((str(metadata[key]) for key in _SKILL_KEYS if metadata.get(key)), None):
        if named not in by_id:
            raise InvalidRequest(f"There is no skill {quoted(named)}.{did_you_mean(named, by_id)}")
        return by_id[named]
    given = {*contents.fields, *(json_object(contents.text) or ())}
    fitting = [each for each in listing.offerings if _fits(each, given, contents, files)]
    if len(choices := fitting or listing.offerings) > 1:
        ids = ", ".join(each.id for each in choices[:_SKILLS_NAMED])
        raise InvalidRequest(
            f'Name the skill in the message\'s metadata, as "skill": one of {ids}.'
        )
    return choices[0]


def _fits(offering: Offering, given: set[str], contents: Contents, files: Files) -> bool:
    if not given <= {field.name for field in offering.inputs.fields}:
        return False
    missing = [field for field in offering.inputs.required if field.name not in given]
    if contents.files:
        if not any(map(files.is_file, offering.inputs.fields)):
            return False
        missing = [field for field in missing if not files.is_file(field)]
    return not missing or (bool(contents.texts) and takes_words(missing, files))


def _fields(data: object) -> Json:
    if not isinstance(data, dict):
        raise InvalidInput("A part with data or JSON must be an object of the skill's fields.")
    return data


def _attachment(part: Part) -> Attachment:
    media_type = part.media_type or "application/octet-stream"
    return Attachment(part.filename or "file", media_type, part.raw)


def file_url(origin: str, file_id: str) -> str:
    return f"{origin}/v1/files/{file_id}/content"


def _file_id(url: str, origin: str) -> str:
    file_id = url.removesuffix("/content").rpartition("/")[2]
    if url != file_url(origin, file_id):
        raise UnwantedFile(
            "The marketplace fetches no file. Send its bytes, or upload it to /v1/files "
            f"and give the url {file_url(origin, 'ID')}."
        )
    return file_id
