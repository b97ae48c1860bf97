"""Importing and exporting the dictionary."""

from contextlib import AsyncExitStack

from tests.harness import capability, manifest
from tests.harness.refusals import refusal
from tests.harness.servers import Deployment

YAML = """
fields:
  - {name: boot_size, description: A boot's size., schema: {type: number}, replaced_by: shoe_size}
  - {name: shoe_size, description: An EU shoe size., schema: {type: number}, aliases: [foot_size]}
"""
TOML = """
[[fields]]
name = "shoe_size"
description = "A shoe's size in the EU."
schema = {type = "number"}
"""


def field(name, **keys):
    return {"name": name, "description": "For a test.", "schema": {"type": "number"}, **keys}


async def test_an_import_can_be_rehearsed_and_repeated(market, seller):
    operator = market.operator
    await seller.send("/v1/fields", field("shoe_size"))
    changes = {"added": ["boot_size", "shoe_size"], "amended": [], "deprecated": ["boot_size"]}

    refusal(await seller.post("/v1/dictionary", content=YAML), 403)
    refusal(await operator.post("/v1/dictionary?dry_run=maybe", content=YAML), 400)
    rehearsal = await operator.send("/v1/dictionary?dry_run=true", content=YAML)
    assert rehearsal == changes | {"dry_run": True}
    refusal(await operator.get("/v1/fields/boot_size"), 404)

    assert await operator.send("/v1/dictionary", content=YAML) == changes | {"dry_run": False}
    assert (await seller.read("/v1/fields/foot_size"))["description"] == "An EU shoe size."
    assert not any((await operator.send("/v1/dictionary", content=YAML)).values())
    assert (await operator.send("/v1/dictionary", content=TOML))["amended"] == ["shoe_size"]
    assert (await seller.read("/v1/fields/shoe_size"))["aliases"] == ["foot_size"]


async def test_one_bad_entry_refuses_the_whole_file(market, seller):
    await market.operator.send("/v1/dictionary", {"fields": [field("left"), field("right")]})
    await seller.send("/v1/agents", manifest(capability(inputs=["left", "right"])))
    before = await seller.read("/v1/dictionary")

    for bad, status, words in [
        ([field("text")], 409, 'fields[1]: "text" is approved with another schema'),
        ([field("left", unit="kg")], 409, "another unit"),
        ([field("other", aliases=["good"])], 409, '"good" already means'),
        ([field("good")], 400, "listed 2 times"),
        ([field("other", schema={"type": 7})], 400, "fields[1].schema"),
        ([field("other", replaced_by="missing")], 400, "replaced_by"),
        ([field("a", replaced_by="b"), field("b", replaced_by="a")], 409, "itself"),
        ([field(name, replaced_by="good") for name in ("left", "right")], 409, "uses both"),
    ]:
        response = await market.operator.post("/v1/dictionary", {"fields": [field("good"), *bad]})
        assert words in refusal(response, status)
    assert await seller.read("/v1/dictionary") == before


async def test_an_export_imports_into_another_marketplace(services, new_database, tmp_path, market):
    operator = market.operator
    await operator.send("/v1/dictionary", content=YAML)
    await operator.send("/v1/dictionary", {"fields": [field("size")]})
    for old, new in (("shoe_size", "size"), ("translation", "text")):
        await operator.send(f"/v1/fields/{old}/deprecate", {"replaced_by": new, "reason": "Twins."})
    await operator.request("PATCH", "/v1/fields/text", json={"aliases": ["prose"]})
    exported = await market.stranger.get("/v1/dictionary")

    async with new_database() as url, AsyncExitStack() as stack:
        other = await Deployment(services, url, None, tmp_path, stack).start()
        await other.operator.send("/v1/dictionary", content=exported.content)

        assert await other.stranger.read("/v1/dictionary") == exported.json()
        assert (await other.stranger.read("/v1/fields/foot_size"))["name"] == "size"
