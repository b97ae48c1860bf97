"""How far imports meet the dictionary: `python -m benchmarks.matching FOLDER...`.

A folder has descriptions under `mcp/`, `openapi/` and so on. Each is drafted by the command's dry
run, so nothing is called. Applied matches are scored against the verdicts in `matching_labels.tsv`.
Those are model-labelled from names and descriptions, and cover each distinct applied match but
those of catch-alls. Suggestions are not labelled.

The held-out files are a random half of the OpenAPI files of `sisbell/chatgpt-plugin-store` and the
tool lists of `docker/mcp-registry`. The rules were tuned on the other half and the test corpus.
"""

import argparse
import csv
import json
import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from click.testing import CliRunner

from piecework.cli.importing.commands import import_

#: An import's names for what its source does not describe. A link through one means nothing.
CATCH_ALLS = {"text", "texts", "message", "reply", "attachment_files"}
LABELS = Path(__file__).with_name("matching_labels.tsv")


class Match(NamedTuple):
    file: str
    operation: str
    role: str
    name: str
    required: bool
    #: The dictionary's field that was applied, and the likeliest one that was not.
    applied: str | None
    suggested: str | None

    @property
    def key(self) -> tuple[str, ...]:
        return self.file, self.role, self.name, self.applied or ""


def drafts_in(folder: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for file in sorted(folder.glob("*/*")):
        kind = file.parent.name.removesuffix("-tools")
        result = CliRunner().invoke(import_, [kind, str(file), "--dry-run", "--json"])
        if result.exit_code == 0:
            yield f"{kind}/{file.name}", json.loads(result.stdout)


def matches_in(file: str, draft: dict[str, Any]) -> Iterator[Match]:
    for each in draft["matches"]:
        applied = None if each["basis"] in ("own", "proposed") else each["field"]
        suggested = next((it["field"] for it in each["suggestions"]), None)
        place = each["operation"], each["role"], each["name"], each["required"]
        yield Match(file, *place, applied, suggested)


def links(matches: list[Match], *, with_suggestions: bool) -> int:
    """Ordered pairs of files where a required output of one is a required input of the other."""
    files: dict[str, defaultdict[str, set[str]]] = {
        role: defaultdict(set) for role in ("input", "output")
    }
    for each in (each for each in matches if each.required):
        for field in {each.applied, each.suggested if with_suggestions else None} - CATCH_ALLS:
            if field:
                files[each.role][field].add(each.file)
    return len(
        {
            (giver, taker)
            for field, givers in files["output"].items()
            for giver in givers
            for taker in files["input"][field] - {giver}
        }
    )


def sample_of(matches: list[Match], size: int) -> list[Match]:
    """Distinct applied matches, without those of names that the import itself made up."""
    applied = {it.key: it for it in matches if it.applied and it.applied not in CATCH_ALLS}
    keys = sorted(applied)
    return [applied[key] for key in sorted(random.Random(0).sample(keys, min(size, len(keys))))]


def print_precision(matches: list[Match]) -> None:
    with LABELS.open(encoding="utf-8") as file:
        rows = csv.reader((line for line in file if not line.startswith("#")), delimiter="\t")
        verdicts = {tuple(row[:-1]): row[-1] == "right" for row in rows}
    known = [verdicts[key] for key in {each.key for each in matches} if key in verdicts]
    print(f"  applied matches that are right: {sum(known)} of the {len(known)} with a label")


def report(folder: Path, sample: int) -> None:
    drafts = dict(drafts_in(folder))
    matches = [match for file, draft in drafts.items() for match in matches_in(file, draft)]
    needed = [each for each in matches if each.required and each.role == "input"]
    applied = sum(bool(each.applied) for each in needed)
    either = sum(bool(each.applied or each.suggested) for each in needed)
    print(f"{folder}: {len(drafts)} of {len(list(folder.glob('*/*')))} files import")
    waiting = sum(bool(each.get("proposed_fields")) for each in drafts.values())
    print(f"  wait for the operator: {waiting}")
    print(f"  required inputs: {len(needed)}, applied {applied / len(needed):.1%}", end="")
    print(f", applied or suggested {either / len(needed):.1%}")
    print(f"  links: {links(matches, with_suggestions=False)}", end="")
    print(f", with every likeliest suggestion {links(matches, with_suggestions=True)}")
    print_precision(matches)
    for each in sample_of(matches, sample):
        print(*each.key, each.operation, sep="\t")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--sample", type=int, default=0, help="Print this many matches to label.")
    arguments = parser.parse_args()
    for each in arguments.folders:
        report(each, arguments.sample)
