"""The API requests for the operator's site and its terms, as sans-IO exchanges."""

from types import NoneType
from typing import TypedDict

from piecework.sdk.client.transport import Exchange, Request, encode_body, fetch, path
from piecework_schemas import wire
from piecework_schemas.presentation import encode_icon
from piecework_schemas.site import ConsentRequest, Site, SiteChange


class SiteChanges(TypedDict, total=False):
    """What is left out stays as it is, and `None` removes it."""

    name: str | None
    contact: str | None
    #: The content of a PNG, JPEG, WebP or GIF file.
    logo: bytes | None
    legal_name: str | None
    address: str | None
    tax_id: str | None
    terms: str | None
    privacy: str | None


def get() -> Exchange[Site]:
    return fetch(Request("GET", path("site")), Site)


def update(changes: SiteChanges) -> Exchange[Site]:
    given: dict[str, object] = dict(changes)
    if isinstance(logo := changes.get("logo"), bytes):
        given["logo"] = encode_icon(logo, "logo")
    body = encode_body(wire.convert(given, SiteChange))
    return fetch(Request("PUT", path("site"), body, is_idempotent=True), Site)


def accept_terms(version: int) -> Exchange[None]:
    body = encode_body(ConsentRequest(version))
    return fetch(Request("POST", path("consents"), body, is_idempotent=True), NoneType)
