"""Publishing a listing, reading it, and getting the credentials to serve it."""

from piecework.sdk.exchanges import Exchange, Request, fetch, path
from piecework_schemas import wire
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.listings import Listing
from piecework_schemas.manifests import Manifest
from piecework_schemas.messages import Credentials, CredentialsRequest


def listing_path(name: str, *rest: str) -> str:
    return path(*listing_segments(name), *rest)


def listing_segments(name: str) -> tuple[str, ...]:
    if name.count("/") != 1:
        raise InvalidRequest(
            f'{quoted(name)} is not a listing. Write ACCOUNT/NAME, like "acme/page-reader".'
        )
    return ("agents", *name.split("/"))


def publish(manifest: Manifest) -> Exchange[Listing]:
    """A version that is published again, unchanged, stays as it is."""
    post = Request("POST", path("agents"), wire.encode(manifest), is_idempotent=True)
    return fetch(post, Listing)


def read(name: str) -> Exchange[Listing]:
    return fetch(Request("GET", listing_path(name)), Listing)


def credentials(name: str, version: str, instance: str | None) -> Exchange[Credentials]:
    body = wire.encode(CredentialsRequest(version, instance))
    return fetch(Request("POST", listing_path(name, "credentials"), body), Credentials)
