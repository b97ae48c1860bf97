"""Builds a draft manifest, with the matches and warnings that the publisher should review.

A draft starts from the agent's current description. The publisher's earlier edits are merged in,
and then the choices of this import are applied.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from piecework_adapters.connectors.agents import ForeignAgent, Operation
from piecework_adapters.connectors.origins import has_key_in_query
from piecework_adapters.drafting import choices, edits, effects
from piecework_adapters.drafting.capabilities import CapabilityResolver
from piecework_adapters.drafting.choices import FieldChooser, require_meters, set_price
from piecework_adapters.drafting.context import DraftContext
from piecework_adapters.drafting.edits import Routes, head_of, runtime_of, terms_of
from piecework_adapters.drafting.field_names import FieldMatch, FieldNamer, foreign_fields
from piecework_adapters.drafting.manifest_yaml import largest_bytes
from piecework_adapters.drafting.names import capability_id, prose, stems_of
from piecework_adapters.drafting.opportunities import Opportunities
from piecework_adapters.drafting.samples import with_sampled
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidManifest, InvalidRequest, TooLarge, quoted
from piecework_schemas.imports import (
    Baseline,
    Difference,
    Draft,
    ImportRequest,
    Match,
    Outline,
    Skipped,
)
from piecework_schemas.manifests import (
    DEFAULT_TIMEOUT_SECONDS,
    Capability,
    Manifest,
    Visibility,
    unnamed_effect,
)
from piecework_schemas.money import Money
from piecework_schemas.opportunities import Opportunity, is_opportunity
from piecework_schemas.prices import Price

_DEFAULT_PRICE = Money(10_000)
_VERSION = re.compile(r"[0-9A-Za-z][0-9A-Za-z.+_-]{0,39}")
#: A share of a document's limit, so that a draft that fits still does with some edits.
_MANIFEST_BYTES = limits.DOCUMENT_BYTES * 9 // 10
_STARTS_PRIVATE = (
    "The listing is private, because its calls are made with your credential. "
    "To let anyone order them, use --visibility public."
)


def draft(
    agent: ForeignAgent,
    name: str,
    request: ImportRequest,
    context: DraftContext,
    keyed_as: Visibility | None = None,
) -> Draft:
    """Drafts the listing `name`. This does no I/O, but takes seconds for the largest agents.

    `keyed_as` is the listing's present visibility, if a credential is stored for it.
    """
    try:
        earlier = request.baseline.sampled if request.baseline and request.edited else {}
        request = replace(request, sampled=earlier | request.sampled)
        return _Drafter(
            with_sampled(agent, request.sampled), name, request, context, keyed_as
        ).draft()
    except RecursionError:
        raise _too_deep() from None


class _Drafter:
    def __init__(
        self,
        agent: ForeignAgent,
        name: str,
        request: ImportRequest,
        context: DraftContext,
        keyed_as: Visibility | None,
    ) -> None:
        self._agent, self._name, self._request = agent, name, request
        self._context = context
        self._routes = Routes(agent)
        self._namer = FieldNamer(context)
        self._resolver = CapabilityResolver(self._namer, context)
        self._base = base = request.baseline if request.edited else None
        self._before, self._by_hand = (
            edits.by_operation(request.edited, base, self._routes) if request.edited else ({}, [])
        )
        self._stems = stems_of(agent.operations, base.stems if base else {})
        self._names = names = choices.OperationNames(agent, self._stems)
        if not keyed_as and has_key_in_query(self._routes.settings.get("url")):
            keyed_as = request.edited.visibility if request.edited else "private"
        self._has_credential = bool(request.credential or keyed_as)
        self._is_visibility_set = bool(
            request.choices.visibility or keyed_as == "public" or (base and base.is_visibility_set)
        )
        self._warnings: list[str] = []
        self._destructive = choices.destructive_among(agent.operations)
        self._asked_for = choices.asked_for(names, request.choices, self._before, base)
        has_sellers_access = self._has_credential or request.is_local_program
        withheld = self._destructive - self._asked_for if has_sellers_access else ()
        edited = self._before.keys() if request.edited else None
        self._operations, self._left_out = choices.select(
            agent.operations, names, request.choices, edited, base, withheld
        )
        self._failed: dict[str, str] = {}
        self._kept: list[Difference] = []

    def draft(self) -> Draft:
        fresh = {operation.name: self._fresh(operation) for operation in self._operations}
        outlines = {name: self._edited(name, outline) for name, outline in fresh.items()}
        self._choose(outlines)
        head = self._head()
        resolved = self._resolved(outlines, fresh)
        self._by_hand = [*self._following(outlines)]
        manifest, opportunities = self._accepting(self._manifest(head, outlines, resolved))
        draft = Draft(
            manifest=manifest,
            proposed_fields=[],
            skipped=self._skipped(),
            warnings=[*self._warnings, *self._agent.warnings, *self._resolver.warnings],
            matches=_field_matches(self._operations, outlines, self._namer),
            opportunities=opportunities,
            changes=self._changes(manifest, outlines),
            baseline=self._baseline(fresh, outlines),
        )
        draft.warnings[:0] = _review_warnings(
            draft, self._operations, self._request, _DEFAULT_PRICE
        )
        return draft

    def _fresh(self, operation: Operation) -> Outline:
        id = capability_id(self._context.account, self._name, self._stems[operation.name])
        earlier = self._base.operations.get(operation.name) if self._base else None
        route = self._routes.by_operation[operation.name]
        is_evident = operation.name in self._routes.only_reading
        terms = _terms(operation, id) | effects.described(operation, id, is_evident=is_evident)
        outline = Outline(id=id, terms=terms, slots={"input": {}, "output": {}}, route=route)
        self._namer.fill(outline, operation, earlier)
        if operation.streams in outline.slots["output"]:
            terms["streams"] = operation.streams
        return outline

    def _edited(self, name: str, fresh: Outline) -> Outline:
        if name not in self._before:
            slots = {role: dict(each) for role, each in fresh.slots.items()}
            return self._priced_like_the_rest(replace(fresh, slots=slots, fields={**fresh.fields}))
        base = self._base.operations.get(name) if self._base else None
        conflicts: list[tuple[str, ...]] = []
        outline = edits.merged_outline(base or fresh, self._before[name], fresh, conflicts)
        effects.reconcile(outline, base, self._before[name], fresh)
        self._kept += edits.kept(outline.id, conflicts)
        return outline

    def _priced_like_the_rest(self, outline: Outline) -> Outline:
        if prices := [each.terms["price"] for each in self._before.values()]:
            highest = max(prices, key=lambda price: Money.parse(price["base"]))
            outline.terms = outline.terms | {"price": highest}
        return outline

    def _choose(self, outlines: dict[str, Outline]) -> None:
        choices = self._request.choices
        require_meters(self._operations, choices)
        for operation in self._operations:
            set_price(outlines[operation.name], operation, choices)
        for name in outlines.keys() & self._names.matching("read_only", choices.read_only):
            effects.declare_none(outlines[name])
        for given, id in choices.offer_as.items():
            if (name := self._names.one("offer_as", given)) not in outlines:
                raise InvalidRequest("offer_as names an operation that is not imported.")
            outlines[name].id = id
        if choices.fields or choices.accept:
            chooser = FieldChooser(self._operations, self._stems, self._namer, self._context)
            chooser.apply(outlines, choices)

    def _resolved(
        self, outlines: dict[str, Outline], fresh: dict[str, Outline]
    ) -> dict[str, Capability]:
        """The capabilities by operation name. Operations that fail are removed from `outlines`."""
        capabilities = {}
        for operation in self._operations:
            name = operation.name
            before = self._before.get(name, fresh[name])
            self._resolver.keep_former_names(outlines[name], before, is_live=name in self._before)
            try:
                capabilities[name] = self._resolver.resolve(
                    outlines[name], operation, fresh[name].id
                )
            except InvalidManifest as fault:
                self._failed[name] = fault.detail
                del outlines[name]
        return capabilities

    def _following(self, outlines: dict[str, Outline]) -> Iterator[Outline]:
        """The other capabilities. One that offers an operation under a second id follows it."""
        operations = {each.name: each for each in self._operations if each.name in outlines}
        for other in self._by_hand:
            name = next((n for n, it in self._before.items() if it.route == other.route), None)
            if name is None:
                yield other
            elif name in operations and edits.has_inputs_for(other, operations[name]):
                set_price(other, operations[name], self._request.choices)
                if outlines[name].terms["effects"] and not other.terms["effects"]:
                    effects.declare(other, [unnamed_effect(other.id)])
                yield replace(other, route=outlines[name].route)
            else:
                self._warnings.append(f'"{other.id}" is left out, as its operation has changed.')

    def _accepting(self, manifest: Manifest | None) -> tuple[Manifest | None, list[Opportunity]]:
        """The manifest with the opportunities that were accepted, and those that remain."""
        if not manifest:
            return None, []
        if accepted := [*filter(is_opportunity, self._request.choices.accept)]:
            manifest = Opportunities(manifest, self._context).accept(accepted)
        return manifest, Opportunities(manifest, self._context).with_others()

    def _fresh_head(self) -> dict[str, Any]:
        agent = self._agent
        return {
            "version": agent.version if _VERSION.fullmatch(agent.version) else "1.0.0",
            "description": prose(agent.description) or prose(agent.name) or self._name,
            "runtime": self._routes.settings,
        }

    def _head(self) -> dict[str, Any]:
        request, head = self._request, self._fresh_head()
        if request.edited:
            head, conflicts = edits.merged_head(request.edited, request, self._routes, head)
            self._kept += edits.kept(None, conflicts)
        if request.choices.visibility:
            head["visibility"] = request.choices.visibility
        elif self._has_credential and not self._is_visibility_set:
            self._is_visibility_set = True
            if head.get("visibility", "public") == "public":
                head["visibility"] = "private"
                self._warnings.append(_STARTS_PRIVATE)
        if request.choices.key_header:
            head["runtime"] = head["runtime"] | {"key_header": request.choices.key_header}
        return head

    def _manifest(
        self, head: dict[str, Any], outlines: dict[str, Outline], resolved: dict[str, Capability]
    ) -> Manifest | None:
        """Assembles the manifest. Operations that do not fit are removed from `outlines`."""
        by_hand = [self._resolver.resolve(each, None, "") for each in self._by_hand]
        renamed = {self._before[n].id: each.id for n, each in resolved.items() if n in self._before}
        for capability in (*resolved.values(), *by_hand):
            capability.undo = renamed.get(capability.undo or "", capability.undo)
        plain = {name: wire.to_plain(each) for name, each in resolved.items()}
        while outlines or by_hand:
            runtime = runtime_of(head["runtime"], [*outlines.values(), *self._by_hand])
            capabilities = [*(plain[name] for name in outlines), *wire.to_plain(by_hand)]
            whole = head | {"name": self._name, "runtime": runtime, "capabilities": capabilities}
            if (size := largest_bytes(whole)) <= _MANIFEST_BYTES:
                return _checked(whole)
            if not outlines:
                raise TooLarge(f"A manifest may have {limits.DOCUMENT_BYTES:,} bytes at most.")
            for name in list(outlines)[len(outlines) * _MANIFEST_BYTES // size :]:
                self._left_out[name] = choices.NO_ROOM
                del outlines[name]
        return None

    def _skipped(self) -> list[Skipped]:
        reasons = sorted((self._left_out | self._failed).items())
        return [*self._agent.skipped, *(Skipped(name, reason) for name, reason in reasons)]

    def _changes(self, manifest: Manifest | None, outlines: dict[str, Outline]) -> list[Difference]:
        if not (edited := self._request.edited):
            return []
        before, after = (head_of(each, self._routes) for each in (edited, manifest or edited))
        of_capabilities = edits.differences(self._before, outlines)
        return [*edits.changes(None, before, after), *of_capabilities, *self._kept]

    def _baseline(self, fresh: dict[str, Outline], outlines: dict[str, Outline]) -> Baseline:
        return Baseline(
            source_url=self._request.source_url,
            target=self._request.target or (self._base.target if self._base else None),
            head=self._fresh_head(),
            operations={name: fresh[name] for name in outlines},
            stems={name: self._stems[name] for name in outlines},
            ids={name: outline.id for name, outline in outlines.items()},
            left_out=sorted(self._left_out),
            failed=sorted({*self._failed, *(each.name for each in self._agent.skipped)}),
            included=sorted(self._destructive & self._asked_for & outlines.keys()),
            unconfirmed=sorted((self._destructive - self._asked_for) & outlines.keys()),
            withheld=sorted(n for n, why in self._left_out.items() if why == choices.DESTRUCTIVE),
            sampled={
                name: it for name, it in self._request.sampled.items() if it and name in outlines
            },
            is_visibility_set=self._is_visibility_set,
        )


def _field_matches(
    operations: list[Operation], outlines: Mapping[str, Outline], namer: FieldNamer
) -> list[Match]:
    imported = (each for each in operations if each.name in outlines)
    return [match for each in imported for match in _matches(each, outlines[each.name], namer)]


def _matches(operation: Operation, outline: Outline, namer: FieldNamer) -> Iterator[Match]:
    for role, fields in foreign_fields(operation).items():
        # Of two fields at one path, the later is the one that was chosen.
        by_path = {slot.path: slot for slot in outline.slots[role].values()}
        for path, foreign in fields.items():
            if not (slot := by_path.get(path)):
                continue
            verdict = namer.verdicts[operation.name, role, path]
            declared = outline.fields.get(slot.field)
            field = (declared and declared.same_as) or slot.field
            is_own = bool(declared and not declared.same_as)
            if field != verdict.field or (verdict.basis == "own") != is_own:
                verdict = FieldMatch(field, "chosen", None, ())
            yield Match(
                operation=operation.name,
                capability=outline.id,
                role=role,
                name=foreign.name,
                path=path,
                required=slot.required,
                **verdict._asdict(),
            )


def _review_warnings(
    draft: Draft, operations: list[Operation], request: ImportRequest, default_price: Money
) -> Iterator[str]:
    if not (manifest := draft.manifest):
        return
    if doubtful := {match.name for match in draft.matches if match.suggestions}:
        yield (
            f"Doubtful matches were not applied, for {len(doubtful)} of the agent's names. "
            "Take one with --accept NAME or --map NAME=FIELD, or edit the manifest."
        )
    for name in (name for name, found in request.sampled.items() if not found):
        yield f"The sample of {quoted(name)} showed no JSON beyond what its source describes."
    if request.choices.price is None and not request.edited:
        yield f"No price was given, so each call costs {default_price}. Set one with --price."
    yield from _presumed_effects(draft, manifest, operations)
    yield from _unpriced_meters(manifest, operations)


def _presumed_effects(
    draft: Draft, manifest: Manifest, operations: list[Operation]
) -> Iterator[str]:
    with_effects = {each.id for each in manifest.capabilities if each.effects}
    unknown = (each.name for each in operations if each.effects == "unknown")
    if any(draft.baseline.ids.get(name) in with_effects for name in unknown):
        yield (
            "An operation that does not say whether it changes anything is taken to have effects, "
            "so it is never sent twice. Mark those that change nothing with --read-only."
        )


def _unpriced_meters(manifest: Manifest, operations: list[Operation]) -> Iterator[str]:
    priced = {name for capability in manifest.capabilities for name in capability.price.meters}
    for name in sorted({name for operation in operations for name in operation.meters} - priced):
        yield f'The agent counts "{name}", which is not billed. Use --meter {name}=PRICE/UNITS.'


def _checked(manifest: dict[str, Any]) -> Manifest:
    if wire.is_too_deep(manifest):
        raise _too_deep()
    return wire.convert(manifest, Manifest, InvalidManifest)


def _too_deep() -> TooLarge:
    return TooLarge(f"A manifest's lists and objects may nest {limits.NESTING_DEPTH} deep at most.")


def _terms(operation: Operation, id: str) -> dict[str, Any]:
    return terms_of(
        Capability(
            id=id,
            description=prose(operation.description) or prose(operation.name) or id,
            inputs=(),
            outputs=(),
            timeout_seconds=operation.timeout_seconds or DEFAULT_TIMEOUT_SECONDS,
            price=Price(_DEFAULT_PRICE),
        )
    )
