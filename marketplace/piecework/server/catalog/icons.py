"""Listings' icons and the site's logo. Only a PNG that this server has drawn is ever served."""

from base64 import b64decode
from io import BytesIO

from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_ICON_SIZE, _LOGO_SIZE = (128, 128), (384, 96)


def redraw(icon: str) -> bytes:
    """A small square PNG with the image's pixels, and none of its metadata or trailing bytes."""
    return _redraw(icon, "icon", "piecework agents edit LISTING --icon FILE")


def redraw_logo(logo: str) -> bytes:
    """Likewise, but it keeps its shape."""
    return _redraw(logo, "logo", "piecework site set --logo FILE")


def _redraw(encoded: str, field: str, command: str) -> bytes:
    from PIL import Image, ImageOps

    content = _decoded(encoded, field, command)
    try:
        with Image.open(BytesIO(content), formats=_FORMATS) as image:
            if max(image.size) > limits.ICON_PIXELS:
                raise _too_wide(field)
            upright = ImageOps.exif_transpose(image).convert("RGBA")
            if field == "icon":
                upright = ImageOps.pad(upright, _ICON_SIZE)
            else:
                upright.thumbnail(_LOGO_SIZE)
    except Image.DecompressionBombError:
        raise _too_wide(field) from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise InvalidRequest(f"{field}: it is not a whole PNG, JPEG, WebP or GIF image.") from None
    upright.info.clear()
    upright.save(png := BytesIO(), "PNG")
    return png.getvalue()


def _decoded(encoded: str, field: str, command: str) -> bytes:
    try:
        content = b64decode("".join(encoded.rpartition(";base64,")[2].split()), validate=True)
    except ValueError:
        raise InvalidRequest(
            f"{field}: give the image itself, in base64, and not its address or its file's name. "
            f"To send a file, run: {command}"
        ) from None
    if len(content) > limits.ICON_BYTES:
        raise InvalidRequest(f"{field}: it may have {limits.ICON_BYTES:,} bytes at most.")
    return content


def _too_wide(field: str) -> InvalidRequest:
    return InvalidRequest(
        f"{field}: it may be {limits.ICON_PIXELS:,} pixels wide and high at most."
    )
