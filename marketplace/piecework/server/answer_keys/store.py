"""Adding, listing and deleting an account's cases for a capability."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import ColumnElement, Row, delete, func, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.rules.examples import named_example
from piecework.rules.own_fields import FIELD_LISTS
from piecework.server.accounts.callers import Caller
from piecework.server.admission.checker import Requester
from piecework.server.cache import Change, ReplicatedCache
from piecework.server.catalog import findings
from piecework.server.catalog.cases import digest_of
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.scope import CatalogScope
from piecework.server.clock import Clock
from piecework.server.db import recovery_log
from piecework.server.db.database import Database, among
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.opinions import case_results, cases
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.files.access import FileAccess
from piecework.server.pacing import pace
from piecework.server.retention import withdraw_probes
from piecework.server.tasks.verification import find_failed_checks
from piecework_schemas import limits, wire
from piecework_schemas.cases import Case, CaseRequest
from piecework_schemas.checks import Check
from piecework_schemas.errors import InvalidInput, NotFound, TooLarge, quoted
from piecework_schemas.files import SEND_AS_FILE
from piecework_schemas.manifests import Capability
from piecework_schemas.money import Money
from piecework_schemas.names import new_id
from piecework_schemas.pages import Page
from piecework_schemas.prices import Price

_Row = Row[*tuple[Any, ...]]


@dataclass(frozen=True, kw_only=True)
class CaseStore:
    database: Database
    cache: ReplicatedCache
    clock: Clock
    catalog: Catalog
    dictionary: Dictionary
    file_access: FileAccess

    async def add(
        self, caller: Caller, capability_id: str, given: Sequence[CaseRequest]
    ) -> list[Case]:
        """A case replaces any that has the same input. Adding it again changes nothing."""
        _require_writer(caller)
        await self.cache.refresh()
        terms, rows = self._terms(caller, capability_id), dict[object, dict[str, Any]]()
        for place, case in enumerate(given):
            try:
                row = self._row(caller, terms, await self._checked(caller, terms, case), place)
                if rows.setdefault(row["digest"], row) is not row:
                    raise InvalidInput("input: an earlier case has the same one.")
            except (InvalidInput, TooLarge) as fault:
                name = f"The case {quoted(case.name)}" if case.name else f"cases[{place}]"
                raise type(fault)(f"{name}: {fault.detail}") if given[1:] else fault from None
        size = sum(len(row["body"]) for row in rows.values())
        await self.file_access.unfunded.require(caller.account_id, size)
        async with self.cache.change() as change:
            stored = await self._store(change, caller, capability_id, list(rows.values()))
        async with self.database.connection() as connection:
            return await self._views(connection, stored)

    async def page(self, caller: Caller, capability_id: str, window: PageRequest) -> Page[Case]:
        caller.require("read")
        query = select(cases).where(_owned(caller, capability_id))
        async with self.database.connection() as connection:
            rows = await newest_first(connection, query, cases.c.id, window, lambda row: row)
            return Page(await self._views(connection, rows.items), rows.next)

    async def delete(self, caller: Caller, capability_id: str, id: str | None = None) -> None:
        """Erases one case, or all of them, with the results that routing went by."""
        _require_writer(caller)
        which = _owned(caller, capability_id)
        async with self.cache.change() as change:
            if id is None:
                await self._erase(change, caller, which)
            elif not await self._erase(change, caller, which & (cases.c.id == id)):
                raise NotFound(f"This account has no case {quoted(id)} for that capability.")

    def _terms(self, caller: Caller, id: str) -> Capability:
        """The contract, in the form in which examples are checked."""
        scope = CatalogScope(self.catalog, caller.account_id, ())
        contract = scope.contract(id) or (
            self.catalog.contracts.get(id) if caller.operator else None
        )
        if not contract:
            raise NotFound(f"No agent offers {quoted(id)}.")
        offers = [offer.capability for offer in scope.open.offers(id)]
        if contract.effects and all(each.effects for each in offers):
            raise InvalidInput(f'"{id}" has effects, so running cases on it would change things.')
        if own := next((each for each in offers if each.fields), None):
            return own
        lists = {key: getattr(contract.in_own_names(self.dictionary), key) for key in FIELD_LISTS}
        return Capability(id=id, description=id, price=Price(base=Money(0)), **lists)

    async def _checked(self, caller: Caller, terms: Capability, case: CaseRequest) -> CaseRequest:
        await pace()
        fields, owner_id = self.dictionary.for_capability(terms), caller.account_id
        await fields.check_values({"input": case.input, "output": case.output}, "case", owner_id)
        example = named_example(case, terms, self.dictionary)
        checks = {name: check for name, check in example.checks.items() if check != Check()}
        if not (example.output or checks):
            raise InvalidInput("output: give it, or checks, or every answer would be right.")
        if len(wire.encode(case)) > limits.CASE_BYTES:
            raise TooLarge(f"A case may have {limits.CASE_BYTES:,} bytes at most. {SEND_AS_FILE}")
        if self.file_access.named_in(example.output, fields):
            raise InvalidInput("output: a file gets a new id each time, so none can be expected.")
        who = Requester(owner_id)
        for failure in await find_failed_checks(example.output, checks, fields.checker, who):
            raise InvalidInput(f"checks: the case's own output fails one. {failure}")
        if files := self.file_access.named_in(example.input, fields):
            await self.file_access.require_owned(owner_id, files)
        return CaseRequest(example.input, example.output, checks, case.name)

    def _row(
        self, caller: Caller, terms: Capability, case: CaseRequest, place: int
    ) -> dict[str, Any]:
        now = self.clock.now()
        return {
            # Ids sort by the millisecond, and this keeps a batch in its order.
            "id": new_id("case", now + timedelta(milliseconds=place)),
            "account_id": caller.account_id,
            "capability_id": terms.id,
            "digest": digest_of(case.input),
            "inputs": list(case.input),
            "outputs": list(case.output | case.checks),
            "body": wire.encode(case),
            "created_at": now,
        }

    async def _store(
        self, change: Change, caller: Caller, capability_id: str, rows: list[dict[str, Any]]
    ) -> Sequence[_Row]:
        connection, bodies = change.connection, {row["digest"]: row["body"] for row in rows}
        alike = select(cases).where(_owned(caller, capability_id), cases.c.digest.in_(bodies))
        before = (await connection.execute(alike)).all()
        kept = {row.digest for row in before if row.body == bodies[row.digest]}
        replaced = [row.id for row in before if row.digest not in kept]
        await self._erase(change, caller, among(cases.c.id, replaced))
        if new := [row for row in rows if row["digest"] not in kept]:
            await connection.execute(insert(cases), new)
            await _require_room(connection, caller, capability_id)
            await change.touch("cases", caller.account_id)
        stored = {row.digest: row for row in await connection.execute(alike)}
        return [stored[digest] for digest in bodies]

    async def _erase(self, change: Change, caller: Caller, which: ColumnElement[bool]) -> bool:
        connection = change.connection
        locked = select(cases.c.id).where(which).with_for_update()
        if ids := (await connection.scalars(locked)).all():
            await withdraw_probes(connection, ids, self.clock.now())
            await findings.retract(connection, ids, self.clock.now())
            await recovery_log.delete_for_good(connection, delete(cases).where(which))
            await change.touch("cases", caller.account_id)
            await change.touch("opinion", caller.account_id)
        return bool(ids)

    async def _views(self, connection: AsyncConnection, rows: Sequence[_Row]) -> list[Case]:
        results = select(*case_results.c["case_id", "is_right", "listing_id"])
        results = results.filter_by(is_hidden=False)
        results = results.where(among(case_results.c.case_id, [row.id for row in rows]))
        names: defaultdict[tuple[str, bool], list[str]] = defaultdict(list)
        for case_id, is_right, listing_id in await connection.execute(results):
            if version := self.catalog.of_listing(listing_id):
                names[case_id, is_right].append(version.listing.name)
        views = []
        for row in rows:
            await pace()
            views.append(
                Case(
                    **asdict(wire.load(row.body, CaseRequest)),
                    id=row.id,
                    capability=row.capability_id,
                    created_at=row.created_at,
                    right=sorted(names[row.id, True]),
                    wrong=sorted(names[row.id, False]),
                )
            )
        return views


def _require_writer(caller: Caller) -> None:
    """The operator's cases can quarantine a listing, so a key that only buys may not write them."""
    caller.require("manage" if caller.operator else "buy")


def _owned(caller: Caller, capability_id: str) -> ColumnElement[bool]:
    return (cases.c.account_id == caller.account_id) & (cases.c.capability_id == capability_id)


async def _require_room(connection: AsyncConnection, caller: Caller, capability_id: str) -> None:
    here = func.count().filter(cases.c.capability_id == capability_id)
    query = select(here, func.count(), func.sum(func.octet_length(cases.c.body)))
    found = await connection.execute(query.where(cases.c.account_id == caller.account_id))
    bounds = (
        (limits.CASES_PER_CAPABILITY, "cases for one capability"),
        (limits.CASES_PER_ACCOUNT, "cases"),
        (limits.CASE_BYTES_PER_ACCOUNT, "bytes of cases"),
    )
    for used, (most, what) in zip(found.one(), bounds, strict=True):
        if used > most:
            raise TooLarge(f"An account may have {most:,} {what}. Delete some first.")
