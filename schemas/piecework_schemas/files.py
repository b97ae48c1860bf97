"""Files, which fields name by id."""

from datetime import datetime

from msgspec import Struct

#: A string holds a file's id where its JSON Schema has this `format`.
FILE_FORMAT = "file"
#: The way out for an input that is too large for a task.
SEND_AS_FILE = "Split the input, or upload it as a file for a capability that takes a file field."


class File(Struct, frozen=True):
    """What is known of a file besides its content, which never changes."""

    id: str
    #: One line with no slash in it, as its uploader gave it.
    name: str
    media_type: str
    #: In bytes.
    size: int
    #: In lower-case hexadecimal.
    sha256: str
    created_at: datetime
