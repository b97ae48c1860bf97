"""Capability ids, as ACCOUNT.LISTING.OPERATION, and the listing's own name."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from piecework_adapters.drafting.words import marked, shortened, snake_case
from piecework_adapters.foreign.agents import ForeignAgent
from piecework_schemas import limits
from piecework_schemas.imports import ImportRequest

_ACCOUNT_CHARS, _LISTING_CHARS, _NAME_CHARS = 16, 20, 40
_LATEST_REVISION = 99
_REVISION = re.compile(r"-v\d\d?$")


def listing_name(request: ImportRequest, agent: ForeignAgent) -> str:
    if chosen := request.choices.name or (request.edited and request.edited.name):
        return chosen
    file = PurePosixPath(request.file_name or "").stem
    host = urlsplit(request.source_url or request.url or "").hostname or ""
    names = (snake_case(each.lower()) for each in (agent.name, request.target or "", file, host))
    name = next(filter(None, names), request.kind).replace("_", "-")
    return name if len(name) <= _NAME_CHARS else name[: _NAME_CHARS + 1].rsplit("-", 1)[0]


def stems_of(names: Iterable[str], earlier: Mapping[str, str]) -> dict[str, str]:
    """Each operation's part of its id. It owes nothing to their order, and outlasts newcomers."""
    plain = {name: snake_case(name) for name in names}
    kept = {name: earlier[name] for name in plain if name in earlier}
    claims = Counter(stem for name, stem in plain.items() if name not in kept)
    taken = set(kept.values())

    def stem(name: str) -> str:
        own = plain[name]
        is_clear = own and own not in taken and (claims[own] == 1 or own == name)
        return own if is_clear else marked(own or "operation", name)

    return {name: kept.get(name) or stem(name) for name in plain}


def account_prefix(account: str) -> str:
    """The first word of the ids that this account's imports get."""
    return shortened(account, _ACCOUNT_CHARS)


def capability_id(account: str | None, listing: str, stem: str) -> str:
    prefix = f"{shortened(listing, _LISTING_CHARS)}."
    if account:
        prefix = f"{account_prefix(account)}.{prefix}"
    return prefix + shortened(stem, limits.NAME_CHARS - len(prefix) - len(f"-v{_LATEST_REVISION}"))


def revisions(id: str, own_id: str) -> Iterator[str]:
    """The ids to go on to once a contract no longer fits. An id that was chosen has none."""
    if own_id in (id, _REVISION.sub("", id)):
        latest = 1 if id == own_id else int(id.rpartition("-v")[2])
        yield from (f"{own_id}-v{number}" for number in range(latest + 1, _LATEST_REVISION + 1))
