"""The own fields that several sellers declare alike, and promoting one to the dictionary.

Only public listings count, so that a promotion publishes nothing that was not public before.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

from msgspec.structs import replace

from piecework.server.accounts.callers import Caller
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.versions import Version
from piecework.server.db.pagination import PageRequest, by_name
from piecework.server.oversight.field_reviews import FieldReviews
from piecework.server.webhooks.events import Webhooks
from piecework_adapters.drafting.field_names import LEFTOVERS
from piecework_adapters.drafting.fit import type_of
from piecework_adapters.drafting.names import words_in
from piecework_schemas import limits
from piecework_schemas.errors import Conflict, NotFound, quoted
from piecework_schemas.fields import Field, FieldProposal, OwnField, digest_of, fingerprint
from piecework_schemas.opportunities import CommonField, Promotion
from piecework_schemas.pages import Page

_DESCRIPTIONS = 5
_PROSE = {"title", "description", "examples", "default", "$comment", "deprecated"}
#: The names that an import gives to parts of any answer. Sellers who share them share no meaning.
_MADE_UP = LEFTOVERS | {"result", "result_text", "result_file", "response_body", "location_header"}


class _Declaration(NamedTuple):
    seller: str
    seller_id: str
    field: OwnField


@dataclass(frozen=True)
class CommonFields:
    catalog: Catalog
    reviews: FieldReviews
    webhooks: Webhooks

    async def page(self, caller: Caller, window: PageRequest) -> Page[CommonField]:
        """Those of the most sellers first."""
        caller.require_operator("read")
        return by_name(await self._found(), _place, window, lambda each: each[0])

    async def promote(self, caller: Caller, name: str, promotion: Promotion) -> Field:
        """Adds it to the dictionary and tells its sellers. No listing changes until they accept."""
        caller.require_operator("manage")
        named = [each for each in await self._found() if each[0].name == name]
        if not named:
            raise NotFound(f"No two sellers declare {quoted(name)} alike in public listings.")
        chosen = [each for each in named if promotion.digest in (None, each[0].digest)]
        if len(chosen) != 1:
            raise Conflict(
                f'"{name}" has changed, or has several definitions. Read the common fields again, '
                "and give the digest of the one that you mean."
            )
        common, declarations = chosen[0]
        new_name = promotion.name or name
        description = promotion.description or common.description
        names = {each.field.name for each in declarations} - {new_name}
        aliases = tuple(sorted(names)[: limits.ALIASES_PER_FIELD])
        async with self.reviews.editing(caller) as edit:
            field = edit.add(
                FieldProposal(new_name, description, common.schema, common.unit, aliases)
            )
            for seller_id in {each.seller_id for each in declarations}:
                await self.webhooks.emit(edit.connection, seller_id, "field.promoted", field)
        self.webhooks.sender.wake()
        return field

    async def _found(self) -> list[tuple[CommonField, list[_Declaration]]]:
        await self.reviews.cache.refresh()
        versions = [each for each in self.catalog.all() if each.is_listed and each.own_fields]
        found = await asyncio.to_thread(_common_among, versions)
        return [each for each in found if not self._is_in_dictionary(each[1])]

    def _is_in_dictionary(self, declarations: list[_Declaration]) -> bool:
        return any(self.catalog.dictionary.find(each.field.name) for each in declarations)


def _common_among(versions: Iterable[Version]) -> list[tuple[CommonField, list[_Declaration]]]:
    groups: defaultdict[object, list[_Declaration]] = defaultdict(list)
    for version in versions:
        seller = version.listing.name.partition("/")[0], version.listing.seller_id
        for field in (it for each in version.manifest.capabilities for it in each.fields or ()):
            if not field.same_as and field.name not in _MADE_UP and type_of(field.schema):
                groups[_likeness(field)].append(_Declaration(*seller, field))
    shared = (each for each in groups.values() if len({it.seller for it in each}) > 1)
    return [(_common(each), each) for each in shared]


def _place(found: tuple[CommonField, object]) -> str:
    return f"{10**9 - len(found[0].sellers)}_{found[0].name}_{found[0].digest}"


def _likeness(field: OwnField) -> object:
    """The words of its name in any order, its type and its unit. A structure must be the same."""
    kind = type_of(field.schema)
    structure = fingerprint(field.schema) if kind in ("array", "object") else None
    return frozenset(words_in(field.name) or [field.name]), kind, field.unit, structure


def _common(declarations: list[_Declaration]) -> CommonField:
    """Its schema has only the rules that all of them have, so adopting it narrows no listing."""
    fields = [each.field for each in sorted(declarations, key=lambda each: each.seller)]
    descriptions = [text for text, _ in Counter(it.description for it in fields).most_common()]
    rules = reduce(_shared_rules, (each.schema for each in fields))
    common = CommonField(
        name=Counter(each.name for each in fields).most_common(1)[0][0],
        description=descriptions[0],
        schema=rules | {"type": type_of(fields[0].schema)},
        unit=fields[0].unit,
        digest="",
        sellers=sorted({each.seller for each in declarations}),
        descriptions=descriptions[:_DESCRIPTIONS],
    )
    return replace(common, digest=digest_of(common))


def _shared_rules(one: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    return {
        key: rule
        for key, rule in one.items()
        if key not in _PROSE
        and key in other
        and fingerprint({key: rule}) == fingerprint({key: other[key]})
    }
