"""The actor and the API that an address stands for."""

import re
from typing import NamedTuple

from yarl import URL

from piecework_adapters.foreign.agents import Origin
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.runtimes.apify import ACTOR_PATTERN

_API = "https://api.apify.com/v2"
_IN_THE_API = re.compile(r"(?P<api>.*/v2)/(?:acts|actors)/(?P<actor>[^/]+)(?:/builds/default)?/?")
_ON_THE_SITE = {
    "apify.com": re.compile(r"/(?P<actor>[^/]+/[^/]+)(?:/.*)?"),
    "console.apify.com": re.compile(r"/actors/(?P<actor>[^/]+)(?:/.*)?"),
}


class Actor(NamedTuple):
    api: str
    name: str


def actor_of(origin: Origin) -> Actor | None:
    found = actor_at(origin.url) or actor_at(origin.source_url)
    if (name := origin.target or (found and found.name)) is None:
        return None
    if not re.match(ACTOR_PATTERN, name):
        raise InvalidRequest(f"{quoted(name)} is not an actor. Give USER/NAME, or the actor's id.")
    if origin.url and not actor_at(origin.url):
        return Actor(origin.url, name)
    return Actor(found.api if found else _API, name)


def actor_at(address: str | None) -> Actor | None:
    """From an actor's page in the store or the console, or from its address in the API."""
    try:
        url = URL(address or "")
    except ValueError:
        return None
    page = _ON_THE_SITE.get((url.host or "").removeprefix("www."))
    if page and (found := page.fullmatch(url.path)):
        return Actor(_API, found["actor"])
    if url.host and (found := _IN_THE_API.fullmatch(url.path)):
        return Actor(str(url.with_path(found["api"])), found["actor"].replace("~", "/"))
    return None


def path_of(actor: str) -> str:
    return f"actors/{actor.replace('/', '~')}"
