"""Upstream OAuth client credentials, against a token endpoint on loopback."""

import asyncio
import json
from base64 import b64encode
from contextlib import asynccontextmanager
from urllib.parse import parse_qsl

import pytest
from a2a.types import Part
from aiohttp import web
from click.testing import CliRunner
from starlette.responses import JSONResponse

from piecework.cli.importing.commands import set_credential
from piecework_adapters.connectors.oauth import token_sources
from piecework_adapters.connectors.token_endpoints import described_in
from piecework_adapters.net.outbound import Unreachable
from piecework_schemas.imports import OAuthClient, TokenEndpoint
from tests.harness.browsers import reading
from tests.harness.imports import TEXT, api, ask_import, imported
from tests.harness.protocols import a2a_agent, mcp_server, tool
from tests.harness.web_apis import answering, web_api

SECRET, CLIENT = "the-clients-own-secret", {"client_id": "shop"}
BASIC = f"Basic {b64encode(f'shop:{SECRET}'.encode()).decode()}"
ISBN = "9780306406157"
PUBLIC = {"visibility": "public"}
CREDENTIAL = "/v1/agents/acme/books/upstream-credential"


@asynccontextmanager
async def issuer(*, takes_basic=True):
    """Only its latest token is `valid`."""

    def issue(_):
        form = dict(parse_qsl((sent := server.seen[-1]).body.decode()))
        is_basic = sent.headers.get("Authorization") == BASIC
        if not (is_basic if takes_basic else form.get("client_secret") == SECRET):
            refusal = {"error": "invalid_client", "error_description": SECRET}
            return web.json_response(refusal, status=401)
        server.forms.append(form)
        server.valid = f"Bearer access-token-{len(server.forms)}"
        return {"access_token": server.valid[7:], "token_type": "bearer", "expires_in": "600"}

    async with web_api(issue) as server:
        server.forms, server.valid = [], None
        yield server


def books(url, token_url):
    flows = {"clientCredentials": {"tokenUrl": token_url, "scopes": {"read": "", "admin": ""}}}
    return api(("find", {"isbn": TEXT}, {"title": TEXT}), url=url) | {
        "components": {"securitySchemes": {"oauth": {"type": "oauth2", "flows": flows}}},
        "security": [{"oauth": ["read"]}],
    }


async def call(customer, draft):
    (capability,) = draft["manifest"]["capabilities"]
    input = {capability["inputs"][0]: ISBN}
    return await customer.task(capability=capability["id"], input=input)


async def test_an_api_is_sent_tokens_that_are_shared_renewed_and_hidden(seller, customer):
    def find(request):
        key = request.headers.get("Authorization")
        return {"title": f"For {key}"} if key == tokens.valid else web.Response(status=401)

    async with issuer() as tokens, web_api(find) as shop, web_api() as elsewhere:
        keys = {"credential": SECRET, "oauth": CLIENT, "choices": PUBLIC}
        draft = await imported(seller, books(shop.url, f"{tokens.url}/token"), **keys)
        tasks = await asyncio.gather(*(call(customer, draft) for _ in range(5)))
        assert [[*task["output"].values()] for task in tasks] == [["For Bearer [hidden]"]] * 5
        assert tokens.forms == [{"grant_type": "client_credentials", "scope": "read"}]

        tokens.valid = None
        assert (await call(customer, draft))["status"] == "completed"
        assert (len(tokens.forms), len(shop.seen)) == (2, 7)

        # Neither a new description nor a new secret moves the token endpoint.
        await imported(seller, books(shop.url, elsewhere.url), **keys)
        stored = await seller.request("PUT", CREDENTIAL, json={"credential": "a-wrong-secret"})
        assert stored.json()["oauth"]["token_url"] == f"{tokens.url}/token"
        failed = await call(customer, draft)
        assert (failed["status"], len(shop.seen)) == ("failed", 7)
        assert SECRET not in str(failed) + str(shop.seen)

        await seller.request("PUT", CREDENTIAL, json={"credential": SECRET})
        elsewhere.answer = {"title": "Moved"}
        await imported(seller, books(shop.url, tokens.url), url=elsewhere.url)
        assert [*(await call(customer, draft))["output"].values()] == ["Moved"]
        assert not any("Authorization" in sent.headers for sent in elsewhere.seen)

        refused = await ask_import(seller, api(("find", {}, {"title": TEXT}), title="Bare"), **keys)
        assert "--token-url" in refused.json()["detail"]


def guarded(site, tokens, **documents):
    """Puts a site behind the issuer's latest token, apart from its well-known documents."""
    inner = site._app

    async def app(scope, receive, send):
        name = scope["path"].partition("/.well-known/")[2].partition("/")[0]
        key = dict(scope["headers"]).get(b"authorization", b"").decode()
        answer = inner if key == tokens.valid else JSONResponse({}, 401)
        await (JSONResponse(documents[name]) if name in documents else answer)(scope, receive, send)

    site._app = app


async def test_a_401_in_the_middle_of_an_a2a_task_repeats_no_work(seller, customer):
    begun = []

    async def work(context, task):
        begun.append(context.get_user_input())
        tokens.valid = None
        while len(tokens.forms) < 2:
            await asyncio.sleep(0.01)
        await task.add_artifact([Part(text="Booked.")])
        await task.complete()

    async with issuer(takes_basic=False) as tokens, a2a_agent(work) as agent:
        flows = {"clientCredentials": {"tokenUrl": tokens.url}}
        card = {"name": "Booker", "url": "/", "skills": []}
        card["securitySchemes"] = {"oauth": {"oauth2SecurityScheme": {"flows": flows}}}
        guarded(agent, tokens, **{"agent-card.json": card})
        keys = {"credential": SECRET, "oauth": CLIENT, "choices": PUBLIC}
        draft = await imported(seller, kind="a2a", source_url=agent.url, **keys)
        assert (await call(customer, draft))["output"] == {"reply": "Booked."}
    assert begun == [ISBN]


async def test_an_mcp_server_names_its_token_endpoint_in_its_metadata(seller, customer):
    async def answer(*_):
        return {"content": [{"type": "text", "text": "Found."}]}

    async with issuer() as tokens, mcp_server(answer, [tool("find")]) as server:
        metadata = {
            "oauth-protected-resource": {"resource": server.url, "scopes_supported": ["tools"]},
            "oauth-authorization-server": {"token_endpoint": tokens.url},
        }
        guarded(server, tokens, **metadata)
        keys = {"credential": SECRET, "oauth": CLIENT, "choices": PUBLIC}
        draft = await imported(seller, kind="mcp", source_url=server.url, **keys)
        assert [*(await call(customer, draft))["output"].values()] == ["Found."]
    assert (tokens.forms[0]["resource"], tokens.forms[0]["scope"]) == (server.url, "tools")
    assert SECRET not in str(server.headers)


async def test_a_token_is_renewed_before_it_expires_and_the_secret_follows_no_redirect():
    now = 0
    async with issuer(takes_basic=False) as tokens, web_api() as other:
        source_of = token_sources(tokens.outbound, lambda: now)
        source = source_of(OAuthClient(token_url=tokens.url, **CLIENT), SECRET)
        for seconds, number in ((0, 1), (500, 1), (590, 2)):
            now = seconds
            assert await source.token() == f"access-token-{number}"

        other.answer = answering(307, "", Location=tokens.url)
        with pytest.raises(Unreachable, match="HTTP 307"):
            await source_of(OAuthClient(token_url=other.url, **CLIENT), SECRET).token()
        # This client's guard allows only 127.0.0.1.
        with pytest.raises(Unreachable, match="not public"):
            await source_of(OAuthClient(token_url="http://127.0.0.2", **CLIENT), SECRET).token()
        assert len(tokens.forms) == 2


def test_a_description_may_give_a_relative_token_url_but_no_downgrade():
    swagger = {"securityDefinitions": {"app": {"flow": "application", "tokenUrl": "/token"}}}
    found = described_in(swagger, "https://books.example/v1")
    assert found == TokenEndpoint(token_url="https://books.example/token")
    assert described_in(books("", "http://books.example/token"), "https://books.example") is None


async def test_the_form_and_the_command_take_a_client(market, seller):
    def find(request):
        return {"title": str(request.headers["Authorization"] == tokens.valid)}

    async with issuer() as tokens, web_api(find) as shop, reading(market, seller) as pages:
        file = {"file": ("api.json", json.dumps(books(shop.url, tokens.url)).encode())}
        await pages.open("/sell/import")
        await pages.submit("/sell/import", files=file, credential=SECRET, client_id="shop")
        assert f"secret is sent to {tokens.url}" in pages.text
        await pages.submit(pages.path, publish="yes")
        await pages.open("/sell/listings/books/connection")
        assert (tokens.url in pages.text, SECRET in pages.answer.text) == (True, False)

        environment = {"PIECEWORK_URL": market.url, "PIECEWORK_API_KEY": seller.key, "S": SECRET}
        arguments = ["books", "--client-id", "shop", "--scope", "a b", "--credential-env", "S"]
        run = await asyncio.to_thread(CliRunner(env=environment).invoke, set_credential, arguments)
        assert run.output == f"Stored. It is sent to {tokens.url} and nowhere else.\n"
        task = await seller.task(capability="acme.books.find", input={"isbn": ISBN})
        assert ([*task["output"].values()], tokens.forms[0]["scope"]) == (["True"], "a b")
