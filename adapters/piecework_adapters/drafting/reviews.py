"""What a person should look at in a draft."""

from collections.abc import Iterator, Mapping

from piecework_adapters.drafting.vocabulary import Verdict, Vocabulary, foreign_fields
from piecework_adapters.foreign.agents import Operation
from piecework_schemas import limits
from piecework_schemas.imports import Draft, ImportRequest, Match, Outline
from piecework_schemas.manifests import Manifest
from piecework_schemas.money import Money


def matches(
    operations: list[Operation], outlines: Mapping[str, Outline], vocabulary: Vocabulary
) -> list[Match]:
    imported = (each for each in operations if each.name in outlines)
    return [match for each in imported for match in _matches(each, outlines[each.name], vocabulary)]


def _matches(operation: Operation, outline: Outline, vocabulary: Vocabulary) -> Iterator[Match]:
    for role, fields in foreign_fields(operation).items():
        for path, foreign in fields.items():
            if not (slot := outline.slots[role].get(path)):
                continue
            verdict = vocabulary.verdicts[operation.name, role, path]
            if slot.field != verdict.field:
                verdict = Verdict(slot.field, "chosen", None, ())
            yield Match(
                operation=operation.name,
                capability=outline.id,
                role=role,
                name=foreign.name,
                path=path,
                required=slot.required,
                **verdict._asdict(),
            )


def warnings(
    draft: Draft, operations: list[Operation], request: ImportRequest, usual_price: Money
) -> Iterator[str]:
    if not (manifest := draft.manifest):
        return
    if doubtful := {match.name for match in draft.matches if match.suggestions}:
        yield (
            f"Doubtful matches were not applied, for {len(doubtful)} of the agent's names. "
            "Take one with --accept NAME or --map NAME=FIELD, or edit the manifest."
        )
    if request.choices.price is None and not request.edited:
        yield f"No price was given, so each call costs {usual_price}. Set one with --price."
    yield from _presumed_effects(draft, manifest, operations)
    yield from _unpriced_meters(manifest, operations)
    if len(draft.proposed_fields) > limits.PROPOSALS_PER_ACCOUNT:
        yield (
            f"An account may have {limits.PROPOSALS_PER_ACCOUNT:,} proposals waiting, and this has "
            f"{len(draft.proposed_fields):,}. Begin with some operations, by --only. Once their "
            "fields are approved, add more by --include."
        )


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
