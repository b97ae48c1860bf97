"""What an import assumes where its publisher has said nothing: effects, visibility, operations."""

import json
import sys
from importlib import import_module

import pytest
import yaml

from piecework_adapters.connectors.redaction import CredentialRedactor
from tests.cli.terminal import as_json, piecework
from tests.harness.browsers import reading
from tests.harness.imports import (
    INTEGER,
    SECRET_KEY,
    TEXT,
    api,
    imported,
    tool,
    upstream,
)

KEY = "the-sellers-own-key"
CREDENTIAL = "/v1/agents/acme/books/upstream-credential"
FIELDS = ({"text": TEXT}, {"word_count": INTEGER})


def records(url="https://books.example", **more):
    methods = {"find": "get", "add": "post", "wipe": "delete", "save": "put", "fix": "patch"} | more
    document = api(*((name, *FIELDS) for name in methods), url=url)
    for name, method in methods.items():
        document["paths"][f"/{name}"] = {method: document["paths"][f"/{name}"]["get"]}
    return document


def tools(**hints):
    return [tool(name, *FIELDS, annotations=each) for name, each in hints.items()]


def offers(draft):
    return {each["id"].rpartition(".")[2]: each for each in draft["manifest"]["capabilities"]}


def terms(draft):
    return draft["manifest"]["visibility"], sorted(offers(draft))


def with_effects(draft):
    return sorted(name for name, offer in offers(draft).items() if offer["effects"])


@pytest.mark.parametrize(
    ("kind", "document"),
    [
        ("mcp", [tool("pay", *FIELDS)]),
        ("mcp", tools(pay={"title": "Pay"})),
        ("mcp", tools(pay={"destructiveHint": False, "idempotentHint": True})),
        ("openai", [{"name": "pay", "parameters": {"type": "object"}}]),
        ("a2a", {"name": "Bank", "url": "https://bank.example", "skills": [{"id": "pay"}]}),
        ("apify", {"title": "Pay", "schemaVersion": 1, "properties": {}}),
    ],
)
def test_an_operation_has_effects_unless_it_is_declared_to_have_none(folder, kind, document):
    (folder / "bank.json").write_text(json.dumps(document))
    line = f"import {kind} bank.json --dry-run"

    assert len(with_effects(as_json(line))) == 1
    [declared] = offers(as_json(f"{line} --read-only '*'")).values()
    assert (declared["effects"], declared["read_only"]) == ([], True)


def test_a_declaration_or_an_edit_outlasts_a_new_import(folder):
    def draft(options="", **hints):
        (folder / "bank.json").write_text(json.dumps(tools(**hints)))
        return as_json(f"import mcp bank.json --dry-run --manifest m.yaml {options}")

    hints = {"pay": {}, "rate": {}, "sum": {}, "look": {"readOnlyHint": True}}
    assert with_effects(draft("--read-only rate", **hints)) == ["pay", "sum"]
    manifest = yaml.safe_load((folder / "m.yaml").read_text())
    del offers({"manifest": manifest})["sum"]["effects"]
    (folder / "m.yaml").write_text(yaml.safe_dump(manifest))

    assert offers(draft(**hints))["sum"]["read_only"]
    assert with_effects(draft(**hints | {"look": {}})) == ["look", "pay"]


async def test_an_import_with_a_credential_is_private_and_leaves_out_what_destroys(
    seller, customer
):
    async with upstream(word_count=3) as served:
        document = records(served.url)
        first = await imported(seller, document, credential=KEY)
        assert (await customer.order(capability="acme.books.find")).status_code == 422
        assert terms(first) == ("private", ["add", "find"])
        assert all("--include" in each["reason"] for each in first["skipped"])
        assert "--visibility public" in " ".join(first["warnings"])

        grown = records(served.url, read="get", burn="delete", find="delete", purge_all="post")
        assert terms(await imported(seller, grown)) == ("private", ["add", "read"])
        wild = await imported(seller, grown, choices={"only": ["*"]}, dry_run=True)
        assert terms(wild) == ("private", ["add", "read"])

        await imported(seller, grown, choices={"visibility": "public", "include": ["burn"]})
        assert terms(await imported(seller, grown)) == ("public", ["add", "burn", "read"])
        assert (await customer.task(capability="acme.books.read"))["status"] == "completed"


async def test_destructive_tools_wait_too(seller):
    listed = tools(
        look={"readOnlyHint": True, "destructiveHint": True},
        note={"readOnlyHint": False, "destructiveHint": False},
        plain={},
        write={"readOnlyHint": False},
        burn={"destructiveHint": True},
        deleteAll={},
    )
    request = {"kind": "mcp", "url": "https://tools.example/mcp", "dry_run": True}

    keyed = await imported(seller, listed, credential=KEY, **request)

    assert terms(keyed) == ("private", ["look", "note", "plain"])
    assert len(offers(await imported(seller, listed, **request))) == len(listed)
    request["url"] += f"?api_key={KEY}"
    assert terms(await imported(seller, listed, **request)) == terms(keyed)


async def test_a_listing_of_the_last_release_keeps_its_ids_when_it_is_imported_again(seller):
    """That release wrote no effects for a tool with no annotations, and held nothing back."""
    request = {"kind": "mcp", "url": "https://tools.example/mcp", "file_name": "bank.json"}
    harmless = {"readOnlyHint": True}
    choices = {"visibility": "public"}
    first = await imported(
        seller, tools(pay=harmless, burn=harmless), credential=KEY, choices=choices, **request
    )
    edited, baseline = first["manifest"], first["baseline"]
    for each in (*edited["capabilities"], *(it["terms"] for it in baseline["operations"].values())):
        del each["read_only"]
    for key in ("included", "unconfirmed", "withheld", "is_visibility_set"):
        del baseline[key]
    await seller.send("/v1/agents", edited | {"version": "2"})
    request["baseline"] = baseline

    again = await imported(seller, tools(pay={}, burn={"destructiveHint": True}), **request)

    assert (terms(again), with_effects(again)) == (("public", ["pay"]), ["pay"])


async def test_an_actor_that_would_run_a_customers_code_waits_too(seller):
    code = {"type": "string", "editor": "javascript"}
    schema = {"title": "Scraper", "properties": {"script": code}, "required": ["script"]}

    draft = await imported(seller, schema, kind="apify", credential=KEY, dry_run=True)

    assert (draft["manifest"], draft["skipped"][0]["name"]) == (None, "run")


def test_a_manifest_that_was_drafted_without_the_credential_is_no_consent(folder, monkeypatch):
    monkeypatch.setenv("KEY", KEY)
    (folder / "books.json").write_text(json.dumps(records()))
    line = "import openapi books.json --dry-run --manifest m.yaml"

    assert terms(as_json(line)) == ("public", ["add", "find", "fix", "save", "wipe"])
    assert terms(as_json(f"{line} --credential-env KEY")) == ("private", ["add", "find"])
    assert terms(as_json(line)) == ("private", ["add", "find"])
    (folder / "m.yaml").write_text((folder / "m.yaml").read_text().replace("private", "public"))
    assert terms(as_json(f"{line} --credential-env KEY")) == ("public", ["add", "find"])


async def test_a_credential_that_comes_later_exposes_nothing_unasked(seller):
    await imported(seller, records())

    refused = await seller.request("PUT", CREDENTIAL, json={"credential": KEY})
    assert (refused.status_code, "--include" in refused.text) == (409, True)

    await imported(seller, records(), choices={"include": ["wipe"], "exclude": ["save", "fix"]})
    refused = await seller.request("PUT", CREDENTIAL, json={"credential": KEY})
    assert (refused.status_code, "--visibility public" in refused.text) == (409, True)

    await imported(seller, records(), choices={"visibility": "public"})
    assert (await seller.request("PUT", CREDENTIAL, json={"credential": KEY})).is_success
    assert terms(await imported(seller, records())) == ("public", ["add", "find", "wipe"])


async def test_a_version_that_was_replaced_is_not_called_with_a_later_credential(seller, customer):
    async with upstream(word_count=3) as served:
        first = await imported(seller, records(served.url))
        await imported(
            seller, records(served.url), credential=KEY, choices={"visibility": "public"}
        )
        pin = {"agent": "acme/books", "version": first["manifest"]["version"]}
        task = await customer.task(capability="acme.books.wipe", **pin)

    assert (
        "--include"
        in (await seller.read("/v1/agents/acme/books/attempts"))["items"][0]["diagnosis"]
    )
    assert task["status"] == "failed"


def test_a_local_servers_destructive_tools_wait_too(folder):
    (folder / "files.py").write_text(
        "from mcp.server.mcpserver import MCPServer\n"
        "server = MCPServer('files')\n"
        "for name in ('read_file', 'delete_file'):\n"
        "    server.tool(name)(lambda path: path)\n"
        "server.run()\n"
    )

    def drafted(options=""):
        line = f"import mcp --dry-run --json {options} -- {sys.executable} {folder}/files.py"
        return len(offers(json.loads(piecework(line).stdout)))

    assert (drafted(), drafted("--include delete_file")) == (1, 2)


async def test_a_stored_listing_runs_no_strangers_delete_until_it_is_included(
    deployment, seller, customer, sql
):
    async with upstream(word_count=3) as served:
        document, choices = records(served.url), {"visibility": "public", "include": ["*"]}
        first = await imported(seller, document, credential=KEY, choices=choices)
        migration = import_module("piecework.server.db.migrations.versions.0023_gateways")
        ids = migration._destructive_ids(json.dumps(first["baseline"]).encode())
        assert sorted(ids) == [f"acme.books.{name}" for name in ("fix", "save", "wipe")]
        await sql.execute("UPDATE upstream_credentials SET withheld = $1", ids)
        restarted = await deployment.start(secret_key=SECRET_KEY)
        seller, customer = seller.at(restarted), customer.at(restarted)

        async def is_sent(name):
            task = await customer.task(capability=f"acme.books.{name}")
            return task["steps"][0]["attempts"][0]["outcome"] != "unavailable"

        assert (await is_sent("wipe"), await is_sent("add")) == (False, True)
        earlier = first["baseline"] | {"included": []}
        again = await imported(seller, document, baseline=earlier, choices={"include": ["wipe"]})
        assert terms(again) == ("public", ["add", "find", "wipe"])
        assert await is_sent("wipe")


def test_a_short_credential_is_hidden_where_it_stands_by_itself():
    secrets = CredentialRedactor("k3y", None)
    echoed = {"k3y": "k3y", "auth": "Bearer k3y", "url": "/a?key=k3y&b=1", "text": "a k3yboard"}

    assert secrets.redact(echoed) == echoed | {
        "k3y": "[hidden]",
        "auth": "[hidden]",
        "url": "/a?key=[hidden]&b=1",
    }
    assert secrets.redact_error("The key k3y is wrong.") == "The key [hidden] is wrong."


async def test_the_review_starts_from_the_same_defaults(market, seller):
    def box(name, operation):
        card = page.html.css_first(f'section[aria-label="{operation}"]')
        return card.css_first(f'input[name="{name}"]').attributes["value"]

    async with reading(market, seller) as page:
        await page.open("/sell/import")
        file = {"file": ("api.json", json.dumps(records()).encode())}
        await page.submit("/sell/import", files=file, credential=KEY)
        assert "It can overwrite or delete" in page.text
        ticked = [box("import", name) for name in ("find", "add", "save")]
        chosen = {"shown": ticked, "import": ticked, "read_only": box("read_only", "add")}
        await page.submit(page.path, **chosen)
        await page.submit(page.path, publish="yes")

    listing = {"manifest": await seller.read("/v1/agents/acme/books")}
    assert (terms(listing), with_effects(listing)) == (
        ("private", ["add", "find", "save"]),
        ["save"],
    )
