"""A file that was uploaded, as text."""

from piecework.server.web.forms import Upload
from piecework_schemas import documents
from piecework_schemas.errors import InvalidRequest


def text_of(upload: Upload) -> str:
    try:
        return documents.text_of(upload.content)
    except InvalidRequest as fault:
        raise InvalidRequest(f"file: {fault.detail}") from None
