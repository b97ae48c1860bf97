"""The operator's queue of listings whose accuracy is in question, and the evidence against each."""

from dataclasses import dataclass
from datetime import datetime, time

from piecework.server.accounts.authentication import OPERATOR
from piecework.server.accounts.callers import Caller
from piecework.server.cache import ReplicatedCache
from piecework.server.catalog import cases, findings
from piecework.server.catalog.catalog import Catalog, no_such_listing
from piecework.server.catalog.findings import Mismatch
from piecework.server.catalog.versions import Version
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.pagination import PageRequest, by_name
from piecework.server.db.tables.quarantines import quarantines as table
from piecework.server.oversight.moderation import OperatorChange
from piecework.server.oversight.quarantines import QuarantineRecord, Quarantines, find
from piecework.server.pacing import json_start
from piecework.server.tasks.traces import Traces
from piecework_routing.accuracy.evidence import Ruling
from piecework_routing.accuracy.records import Accuracy
from piecework_schemas import limits
from piecework_schemas.errors import Conflict
from piecework_schemas.pages import Page
from piecework_schemas.quarantines import ComparedAnswer, Evidence, Review
from piecework_schemas.traces import AttemptRecord


@dataclass(frozen=True)
class Reviews:
    database: Database
    cache: ReplicatedCache
    clock: Clock
    catalog: Catalog
    accuracy: Accuracy
    quarantines: Quarantines
    traces: Traces

    async def queue(self, caller: Caller, window: PageRequest) -> Page[Review]:
        """Disputed listings and unreleased quarantines. The undecided come first."""
        caller.require_operator("read")
        async with self.database.snapshot() as connection:
            records = await find(connection, table.c.status != "released")
            by_listing = {record.listing_id: record for record in records}
            ids = by_listing.keys() | self.accuracy.disputed()
            listed = [v for id in ids if (v := self.catalog.of_listing(id))]
            cases = [(version, by_listing.get(version.listing.id)) for version in listed]
            page = by_name(cases, lambda case: self._place(*case), window, lambda case: case)
            items = [
                Review(
                    agent=version.listing.name,
                    disputed=self._disputed(version),
                    quarantine=await self.quarantines.view(connection, record) if record else None,
                )
                for version, record in page.items
            ]
        return Page(items, page.next)

    async def dismiss(self, caller: Caller, name: str, reason: str) -> Version:
        """Drops the evidence against a disputed listing, which then has a short probation."""
        caller.require_operator("manage")
        async with self.cache.change() as change:
            version, now = self.catalog.named(name), self.clock.now()
            if not (disputed := self._disputed(version)):
                raise Conflict(f"{name} is not disputed.")
            await OperatorChange(change, caller, now).record("dismiss_dispute", name, reason)
            for id in disputed:
                ruling = Ruling.of(version.offers[id], action="clear", at=now.timestamp())
                await findings.add(change.connection, ruling)
        return version

    async def evidence(self, caller: Caller, name: str, window: PageRequest) -> Page[Evidence]:
        """The latest findings against a listing, for its seller or the operator."""
        caller.require("read")
        if not (version := self.catalog.named(name)).is_overseen_by(caller):
            raise no_such_listing(name)
        async with self.database.connection() as connection:
            found = await findings.against(connection, version.listing.id, limits.EVIDENCE_SHOWN)
        # Neither the order nor a cursor may tell a seller when an answer key was sent.
        found.sort(key=lambda each: each.source == "answer_key" and not caller.operator)
        page = by_name(enumerate(found), lambda each: f"{each[0]:03}", window, lambda each: each[1])
        return Page([await self._evidence(caller, name, each) for each in page.items], page.next)

    def _disputed(self, version: Version) -> list[str]:
        offers = version.offers.items()
        return [id for id, offer in offers if self.accuracy.standing(offer) == "disputed"]

    def _place(self, version: Version, record: QuarantineRecord | None) -> str:
        waits = not record or record.needs_decision or self._disputed(version)
        return f"{0 if waits else 1},{version.listing.name}"

    async def _evidence(self, caller: Caller, name: str, found: Mismatch) -> Evidence:
        """A seller sees no input and no rival, and of an answer key not even the time."""
        shown = Evidence(
            capability=found.capability_id,
            source=found.source,
            verdict=found.verdict,
            found_at=found.found_at,
        )
        if found.source == "answer_key" and not caller.operator:
            shown.found_at = datetime.combine(found.found_at, time(), found.found_at.tzinfo)
            return shown
        stored = [await self.traces.attempt(OPERATOR, *ids) for ids in found.attempts]
        attempts = [each for each in stored if each and not each.erased]
        attempts.sort(key=lambda each: each.agent != name)
        outputs = [each.output for each in attempts]
        if expected := await self._expected(found):
            shown.expected, outputs = _excerpts(expected), [*outputs, expected]
        shown.differing_fields = _differing(outputs)
        visible = [each for each in attempts if caller.operator or each.agent == name]
        shown.answers = [_answer(each) for each in visible]
        if caller.operator and attempts:
            shown.input = _excerpts(attempts[0].input)
        return shown

    async def _expected(self, found: Mismatch) -> object:
        if not found.case_id:
            return None
        async with self.database.connection() as connection:
            case = await cases.load(connection, found.case_id)
        return case and case.output


def _answer(attempt: AttemptRecord) -> ComparedAnswer:
    return ComparedAnswer(
        agent=attempt.agent,
        version=attempt.version,
        trace_id=attempt.trace_id,
        attempt_id=attempt.id,
        output=_excerpts(attempt.output),
    )


def _differing(outputs: list[object]) -> list[str]:
    """The fields in which the first answer is unlike some other."""
    if len(answers := [_fields(each) for each in outputs]) < 2:
        return []
    own, *others = answers
    return [name for name, value in own.items() if any(o.get(name, value) != value for o in others)]


def _fields(document: object) -> dict[str, object]:
    """A large or a rejected answer is stored as one text."""
    return document if isinstance(document, dict) else {"answer": document}


def _excerpts(document: object) -> dict[str, str]:
    fields = list(_fields(document).items())[: limits.EVIDENCE_FIELDS]
    return {name: _excerpt(value) for name, value in fields}


def _excerpt(value: object) -> str:
    most = limits.EVIDENCE_CHARS
    text = value if isinstance(value, str) else json_start(value, 4 * most).decode(errors="ignore")
    return text if len(text) <= most else f"{text[: most - 1]}…"
