"""A slice of `python -m benchmarks.bad_files`, and each kind of fault that fuzzing has found."""

import json
from collections import Counter

import pytest

from benchmarks.bad_files.cases import KINDS, case
from benchmarks.bad_files.promises import try_document, try_import
from benchmarks.bad_files.samples import samples
from piecework_adapters.connectors.agents import Source
from piecework_adapters.connectors.openapi.reading import read
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest
from tests.harness.imports import tool
from tests.harness.markets import manifest


def test_a_damaged_file_is_refused_or_keeps_every_promise():
    sound = samples()
    cases = (case(number, sound) for number in range(20 * len(KINDS)))
    outcomes = Counter((each.kind, each.is_accepted()) for each in cases)
    assert all(outcomes[kind, True] for kind in KINDS)
    assert all(outcomes[kind, False] for kind in KINDS)


@pytest.mark.parametrize("text", ["a\xa0: b\n\xa0c", "\xa0a", "“a”", "a\u2028 b\n"])
def test_a_text_outlasts_being_written_as_yaml(text):
    assert try_document("manifest", json.dumps(manifest(description=text)).encode(), "utf-16")


@pytest.mark.parametrize("ending", ["---\n", "  # Indented.\n"])
def test_whatever_check_reads_can_be_written_again_with_its_comments(ending):
    [sound] = (each for each in samples() if each.kind == "manifest")
    assert try_document("manifest", sound.content + ending.encode(), "utf-8")


def test_references_do_not_multiply_a_path_without_bound():
    paths = {f"/{number}": {"$ref": "#/large"} for number in range(100)}
    with pytest.raises(InvalidRequest, match="the document has over 16,777,216 bytes"):
        read({"paths": paths, "large": {"get": {"summary": "a" * 2**20}}}, Source())


def test_variables_do_not_multiply_an_address_without_bound():
    server = {
        "url": "https://a.example/" + "{a}" * 600,
        "variables": {"a": {"default": "a" * 2**23}},
    }
    agent = read({"paths": {"/a": {"get": {}}}, "servers": [server]}, Source())
    assert agent.warnings[0].startswith("The document names no server")


def test_references_do_not_multiply_patterns_without_bound(monkeypatch):
    monkeypatch.setattr(limits, "OWN_FIELD_PATTERNS", 2)
    tools = [tool(name, {f"{name}_code": {"$ref": "#/code"}}) for name in "abc"]
    document = {"tools": tools, "code": {"type": "string", "pattern": "^a"}}
    [skipped] = try_import("mcp", json.dumps(document).encode()).skipped
    assert (skipped.name, "no room" in skipped.reason) == ("c", True)
