import json
import logging

from tests.cli.terminal import at_terminal, says
from tests.harness.imports import INTEGER, SECRET_KEY, TEXT, api, ask_import, imported, upstream
from tests.harness.protocols import mcp_server, tool
from tests.harness.refusals import refusal
from tests.harness.web_apis import web_api

COUNT = ("count", {"text": TEXT}, {"word_count": INTEGER})
PATH = "/v1/agents/acme/books/upstream-credential"
FIRST, SECOND = "first-upstream-key", "second-upstream-key"


async def key_sent(customer, served):
    task = await customer.task(capability="acme.books.count")
    assert task["status"] == "completed", task
    return served.last_key


async def test_a_credential_is_sent_upstream_and_shown_to_nobody(
    deployment, market, seller, rival, customer, sql, folder, caplog
):
    caplog.set_level(logging.DEBUG, "piecework")
    other = await deployment.start(secret_key=SECRET_KEY)
    async with upstream(word_count=3) as served:
        (folder / "books.json").write_text(json.dumps(api(COUNT, url=served.url)))
        line = "import openapi books.json --credential-env KEY --manifest m.yaml --json"
        line += " --visibility public"
        seen = [await says(seller, line, KEY=FIRST)]
        assert await key_sent(customer.at(other), served) == f"Bearer {FIRST}"

        async with at_terminal(seller, "credentials set books") as terminal:
            await terminal.answers("Credential:", SECOND)
            await terminal.shows(f"sent to {served.url}")
        assert await key_sent(customer, served) == f"Bearer {SECOND}"

        seen += [await says(seller, f"{each} show books") for each in ("credentials", "imports")]
        seen += [(await seller.get("/v1/agents/acme/books")).text, caplog.text]
        seen += [file.read_text() for file in folder.glob("m.*")]
        seen += [str(await sql.fetch(f"TABLE {each}")) for each in ("imports", "versions")]
        seen += [str(await sql.fetchval("SELECT sealed FROM upstream_credentials"))]
        broken = await seller.request("PUT", PATH, json={"credential": f"{FIRST}\r\nX: 1"})
        seen += [refusal(broken, 400)]
        assert not [text for text in seen if FIRST in text or SECOND in text]
        for party in (rival, market.operator):
            refusal(await party.get(PATH), 404)
            refusal(await party.delete(PATH), 404)
            refusal(await party.request("PUT", PATH, json={"credential": "x"}), 404)

        await says(seller, "credentials delete books --yes")
        assert await key_sent(customer, served) is None


async def test_a_credential_never_follows_its_listing_to_another_origin(seller, customer, sql):
    async with upstream(word_count=3) as home, upstream(word_count=3) as away:
        home.document = api(COUNT)
        steered = await ask_import(seller, source_url=f"{home.url}/openapi.json", credential=FIRST)
        assert "--url" in refusal(steered, 400)

        await imported(
            seller, api(COUNT, url=home.url), credential=FIRST, choices={"visibility": "public"}
        )
        first = {"version": (await seller.read("/v1/agents/acme/books"))["version"]}
        await imported(seller, api(COUNT), url=away.url)
        assert await key_sent(customer, away) is None
        assert home.url in refusal(await seller.get(PATH), 404)

        # Otherwise the first version would stand in for the one that fails.
        assert (await seller.post("/v1/agents/acme/books/retire", json=first)).is_success
        await sql.execute("UPDATE upstream_credentials SET origin = $1", away.url)
        await sql.execute("UPDATE deployment SET revision = revision + 1")
        await sql.execute("UPDATE changes SET revision = (SELECT revision FROM deployment)")
        assert (await seller.read(PATH))["readable"] is False
        task = await customer.task(capability="acme.books.count")
        assert "could not read the agent's credential" in task["error"]["detail"]


async def test_a_description_neither_gets_a_credential_unduly_nor_publishes_it(seller):
    async with web_api({"name": "Card", "skills": [{"id": "chat"}]}) as host:
        await imported(
            seller, kind="a2a", source_url=f"{host.url}/card.json", credential=FIRST, dry_run=True
        )
    assert "Authorization" not in host.seen[0].headers

    async with mcp_server(None, [tool("count", description=f"For {FIRST}.")]) as server:
        asked = {"kind": "mcp", "source_url": server.url}
        first = {"credential": FIRST, "choices": {"name": "keyed", "key_header": "X-Key"}}
        await imported(seller, **asked, **first)
        again = await imported(seller, **asked, choices={"name": "keyed"})
    sent = {(each["x-key"], each.get("authorization")) for each in server.headers}
    assert sent == {(FIRST, None)}
    assert again["manifest"]["runtime"]["key_header"] == "X-Key"
    assert again["manifest"]["capabilities"][0]["description"] == "For [hidden]."
