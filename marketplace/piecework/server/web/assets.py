"""Static assets: one style sheet and one script, each joined from `static/`, and the icon."""

from functools import cache
from hashlib import sha256
from importlib.resources import files

from litestar import Response, get
from litestar.params import FromPath

from piecework_schemas.errors import NotFound

_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def asset_url(ending: str) -> str:
    """The URL holds a hash of the content, so browsers may cache it for ever."""
    return f"/static/{_bundle(ending)[0]}.{ending}"


@cache
def _bundle(ending: str) -> tuple[str, bytes]:
    """`base` comes first, since the others build on it."""
    found = [f for f in (files(__package__) / "static").iterdir() if f.name.endswith(f".{ending}")]
    found.sort(key=lambda file: (not file.name.startswith("base"), file.name))
    content = b"\n".join(file.read_bytes() for file in found)
    return sha256(content).hexdigest()[:12], content


@get("/static/{name:str}", public=True, keyed=False, include_in_schema=False)
async def get_asset(name: FromPath[str]) -> Response[bytes]:
    asked, _, ending = name.partition(".")
    if ending not in _MEDIA_TYPES:
        raise NotFound("There is no such file.")
    digest, content = _bundle(ending)
    # During an upgrade, a page of one release may ask a process of another.
    kept = "max-age=31536000, immutable" if asked == digest else "no-store"
    headers = {"cache-control": kept, "x-content-type-options": "nosniff"}
    return Response(content, media_type=_MEDIA_TYPES[ending], headers=headers)
