"""Printing the result of an import."""

from collections.abc import Sequence
from pathlib import Path

import click

from piecework.cli.output import one_line, print_table, shortened
from piecework_schemas.imports import Imported, ImportedListing, Match
from piecework_schemas.opportunities import Opportunity

_ROWS = 40
OPPORTUNITY_HEADINGS = ("OPPORTUNITY", "WOULD USE", "DOUBTS")


def print_import(imported: Imported, manifest_file: Path | None) -> None:
    capabilities = imported.manifest.capabilities if imported.manifest else ()
    offers = [(each.id, each.price.base, bool(each.effects), each.inputs) for each in capabilities]
    _section(("CAPABILITY", "PRICE", "EFFECTS", "NEEDS"), offers)
    _section(("MATCHED", "FIELD", "BY", "CONFIDENCE"), _matched(imported.matches))
    _section(("NOT APPLIED", "MAY BE", "CONFIDENCE", "DOUBT"), _doubtful(imported.matches))
    declared = (it for each in capabilities for it in each.fields or () if not it.same_as)
    own = {it.name: shortened(it.description) for it in declared}
    _section(("OWN FIELD", "DESCRIPTION"), list(own.items()))
    _section(OPPORTUNITY_HEADINGS, opportunity_rows(imported.opportunities))
    if imported.opportunities:
        click.echo("To take an opportunity, import again with --accept and its id.\n")
    _section(("SKIPPED", "REASON"), [(each.name, each.reason) for each in imported.skipped])
    changes = [(each.action, each.capability, each.detail) for each in imported.changes]
    _section(("SINCE LAST TIME", "CAPABILITY", "WHAT"), changes)
    for warning in imported.warnings[:_ROWS]:
        click.echo(f"Warning: {one_line(warning)}")
    if more := imported.warnings[_ROWS:]:
        click.echo(f"… and {len(more):,} more warnings, which --json has.")
    _print_outcome(imported, manifest_file)


def print_import_status(listing: ImportedListing) -> None:
    title = f"{listing.name} {listing.version}"
    if listing.status == "live":
        click.echo(f"{title} is live.")
    else:
        click.echo(f"{title} has stalled. {one_line(listing.problem)}")


def opportunity_rows(found: Sequence[Opportunity]) -> list[tuple[object, ...]]:
    return [
        (it.id, [f"{name}={field}" for name, field in it.fields.items()], " ".join(it.doubts))
        for it in found
    ]


def _print_outcome(imported: Imported, manifest_file: Path | None) -> None:
    if not (manifest := imported.manifest):
        click.echo("The agent has nothing that can be imported.")
        return
    if manifest_file:
        click.echo(f"The manifest is in {manifest_file}.")
    if imported.listing:
        print_import_status(imported.listing)
    else:
        click.echo(f"This was a dry run of {manifest.name}, so nothing was published.")


def _matched(matches: list[Match]) -> list[tuple[object, ...]]:
    applied = (each for each in matches if each.basis != "own")
    rows = ((m.name, m.field, m.basis, m.confidence and f"{m.confidence:.2f}") for m in applied)
    return list(dict.fromkeys(rows))


def _doubtful(matches: list[Match]) -> list[tuple[object, ...]]:
    rows = (
        (f"{match.operation}:{match.name}", each.field, f"{each.confidence:.2f}", each.doubt)
        for match in matches
        for each in match.suggestions
    )
    return list(dict.fromkeys(rows))


def _section(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        print_table(headings, rows[:_ROWS], "")
        click.echo(f"… and {len(rows) - _ROWS:,} more, which --json has.\n" if rows[_ROWS:] else "")
