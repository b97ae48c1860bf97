"""Files, which fields name by id."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

#: A string holds a file's id where its JSON Schema has this `format`.
FILE_FORMAT = "file"
#: The way out for an input that is too large for a task.
SEND_AS_FILE = "Split the input, or upload it as a file for a capability that takes a file field."


class File(Struct, frozen=True):
    """What is known of a file besides its content, which never changes."""

    id: str
    name: Annotated[str, Meta(description="One line with no slash in it, as its uploader gave it.")]
    media_type: str
    size: Annotated[int, Meta(description="In bytes.")]
    sha256: Annotated[str, Meta(description="In lower-case hexadecimal.")]
    created_at: datetime
