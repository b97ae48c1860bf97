"""Listings' icons. Only a PNG that this server has drawn from the seller's image is ever served."""

from base64 import b64decode
from io import BytesIO

from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_SHOWN_PIXELS = 128


def redraw(icon: str) -> bytes:
    """A small square PNG with the image's pixels, and none of its metadata or trailing bytes."""
    from PIL import Image, ImageOps

    content = _decoded(icon)
    try:
        with Image.open(BytesIO(content), formats=_FORMATS) as image:
            if max(image.size) > limits.ICON_PIXELS:
                raise _too_wide()
            upright = ImageOps.exif_transpose(image).convert("RGBA")
            square = ImageOps.pad(upright, (_SHOWN_PIXELS, _SHOWN_PIXELS))
    except Image.DecompressionBombError:
        raise _too_wide() from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise InvalidRequest("icon: it is not a whole PNG, JPEG, WebP or GIF image.") from None
    square.info.clear()
    square.save(png := BytesIO(), "PNG")
    return png.getvalue()


def _decoded(icon: str) -> bytes:
    try:
        content = b64decode("".join(icon.rpartition(";base64,")[2].split()), validate=True)
    except ValueError:
        raise InvalidRequest(
            "icon: give the image itself, in base64, and not its address or its file's name. "
            "To send a file, run: piecework agents edit LISTING --icon FILE"
        ) from None
    if len(content) > limits.ICON_BYTES:
        raise InvalidRequest(f"icon: it may have {limits.ICON_BYTES:,} bytes at most.")
    return content


def _too_wide() -> InvalidRequest:
    return InvalidRequest(f"icon: it may be {limits.ICON_PIXELS:,} pixels wide and high at most.")
