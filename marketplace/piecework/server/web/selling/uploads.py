"""A file that was uploaded, as text."""

import json

from piecework.server.web.forms import Upload
from piecework_schemas.errors import InvalidRequest


def text_of(upload: Upload) -> str:
    try:
        text = upload.content.decode(json.detect_encoding(upload.content))
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InvalidRequest("file: this is not a text file. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
