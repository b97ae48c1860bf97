"""Files on their way to and from foreign agents."""

import re

from piecework_adapters.foreign.calls import Attachment
from piecework_schemas import limits
from piecework_schemas.errors import InvalidInput

_MEDIA_TYPE = re.compile(r"[\w!#$&^.+-]{1,127}/[\w!#$&^.+-]{1,127}", re.ASCII)


def require_small(size_bytes: int) -> None:
    if size_bytes > limits.ATTACHMENT_BYTES:
        raise InvalidInput(
            f"This agent can be sent {limits.ATTACHMENT_BYTES:,} bytes of files at most."
        )


def mended(attachment: Attachment) -> Attachment:
    """With a name and a media type that a file may have, whatever its agent called them."""
    last = re.split(r"[/\\]", attachment.name)[-1]
    name = "".join(filter(str.isprintable, last))[-limits.FILE_NAME_CHARS :]
    media_type = _MEDIA_TYPE.match(attachment.media_type.strip())
    return Attachment(
        name if name.strip(". ") else "file",
        media_type[0] if media_type else "application/octet-stream",
        attachment.content,
    )
