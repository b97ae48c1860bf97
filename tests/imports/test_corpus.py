"""Descriptions that other people wrote."""

import csv
import shlex

from piecework_schemas.documents.reader import text_of
from tests.cli.terminal import as_json

TYPING_RULES = {"type", "enum", "const", "anyOf", "oneOf", "allOf"}


def corpus(outside_files):
    with (outside_files / "corpus" / "SOURCES.tsv").open(encoding="utf-8") as sources:
        for row in csv.DictReader(sources, delimiter="\t"):
            kind = row["file"].partition("/")[0].removesuffix("-tools")
            yield kind, outside_files / "corpus" / row["file"], int(row["capabilities"])


def test_nearly_every_capability_is_imported_with_its_required_inputs_typed(outside_files, folder):
    stated = typed = 0
    for number, (kind, file, count) in enumerate(corpus(outside_files)):
        draft = as_json(
            f"import {kind} {shlex.quote(str(file))} --dry-run --manifest {number}.yaml"
        )

        capabilities = draft["manifest"]["capabilities"]
        assert len(capabilities) + len(draft["skipped"]) == count, file
        assert all(each["reason"] for each in draft["skipped"])
        assert as_json(f"check {number}.yaml") == draft["manifest"], file
        for capability in capabilities:
            own = capability.get("fields", ())
            untyped = {each["name"] for each in own if TYPING_RULES.isdisjoint(each["schema"])}
            typed += untyped.isdisjoint(capability["inputs"])
        stated += count
    assert typed >= 0.95 * stated > 0


async def test_one_of_each_kind_goes_live_and_imports_again_unchanged(outside_files, seller):
    by_size = sorted(corpus(outside_files), key=lambda each: each[1].stat().st_size)
    by_size = [each for each in by_size if each[1].stat().st_size < 30_000]
    for kind, file in {kind: file for kind, file, _ in by_size}.items():
        request = {
            "kind": kind,
            "document": text_of(file.read_bytes()),
            "url": "https://agents.example/",
            "target": "some/one",
            "choices": {"name": kind},
        }
        draft = await seller.send("/v1/imports", request)

        again = await seller.send("/v1/imports", request)
        listing = await seller.read(f"/v1/agents/acme/{kind}")
        assert (again["changes"], again["manifest"]) == ([], draft["manifest"]), file
        assert listing["capabilities"] == draft["manifest"]["capabilities"]
