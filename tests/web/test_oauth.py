"""The authorization server, driven by hand. The official clients are in `test_oauth_clients.py`."""

import asyncio
import json
import re
import ssl
from ipaddress import ip_address

import pytest
from aiohttp import web
from cryptography import x509

from piecework_schemas import limits
from tests.bus.test_tls import issue
from tests.gateways.test_every_gateway import rpc
from tests.harness.apps import CALLBACK, App, answer_in
from tests.harness.browsers import link_for
from tests.harness.clocks import SkippingClock
from tests.harness.files import download, upload
from tests.harness.gateways import a2a_client, a2a_send, count_words, mcp_client, openai_client
from tests.harness.markets import Party
from tests.harness.memory import Rememberer, kept
from tests.harness.waiting import eventually

DAY = 86_400


def error_of(answer):
    return answer.status_code, answer.json()["error"]


async def apps_of(party):
    return [key for key in (await party.read("/v1/keys"))["items"] if key["app"]]


async def is_refused(party):
    return (await party.get("/v1/key")).status_code == 401


async def test_a_401_leads_to_the_metadata_at_the_public_url(deployment):
    site = "https://market.example"
    market = await deployment.start(public_url=f"{site}/")
    for path, resource in [("/mcp?tools=general", "/mcp"), ("/v1/tasks", "/v1")]:
        challenge = (await market.stranger.post(path, {})).headers["www-authenticate"]
        where = f"/.well-known/oauth-protected-resource{resource}"
        assert challenge == f'Bearer resource_metadata="{site}{where}", scope="buy"'
        described = await market.stranger.read(where)
        assert described["resource"] == site + resource
        assert described["authorization_servers"] == [site]
    root = await market.stranger.read("/.well-known/oauth-protected-resource")
    server = await market.stranger.read("/.well-known/oauth-authorization-server")
    assert root["resource"] == server["issuer"] == site
    assert server["token_endpoint"] == f"{site}/oauth/token"
    assert server["code_challenge_methods_supported"] == ["S256"]
    wrong = await Party(market, None, "pw_wrong").post("/mcp", {})
    assert wrong.headers["www-authenticate"].startswith('Bearer error="invalid_token", ')
    assert (await market.stranger.get("/.well-known/oauth-protected-resource/x")).status_code == 404


async def test_the_budget_holds_across_gateways_refreshes_and_processes(
    deployment, market, seller, customer, read
):
    other = await deployment.start()
    await seller.sell(count_words)
    app, reader = await App.register(market), await read(market, customer)
    first = await app.connect(reader)
    agent = app.holding(first)
    (grant,) = await apps_of(customer)
    assert (grant["name"], grant["scopes"], grant["suffix"]) == ("Notes", ["buy"], None)
    assert grant["app"]["redirects_to"] == "app.example"
    assert grant["budget"]["amount"] == "0.500000", "The default is half of this small wallet."

    async with mcp_client(agent) as mcp:
        assert not (await mcp.call_tool("text_count_words", {"text": "a b"})).is_error
    async with a2a_client(agent) as a2a:
        await a2a_send(a2a, {"text": "a b"})
    async with openai_client(agent) as openai:
        messages = [{"role": "user", "content": "a b"}]
        await openai.chat.completions.create(model="text.count_words", messages=messages)
    second = (await app.refresh(first)).json()
    holders = [app.holding(tokens, at) for tokens in (first, second) for at in (market, other)]
    answers = await asyncio.gather(*(each.order() for each in holders * 3))
    assert sorted(answer.status_code for answer in answers) == [201] * 2 + [402] * 10
    assert "raise this app's budget" in (await agent.order()).json()["detail"]
    assert (await customer.balance())["available"] == "0.500000"

    path = f"/v1/keys/{grant['id']}"
    assert (await customer.request("PATCH", path, json={"budget": None})).status_code == 400
    await customer.request("PATCH", path, json={"budget": {"amount": "0.60", "period": "month"}})
    assert [(await agent.order()).status_code for _ in range(2)] == [201, 402]
    await customer.delete(path)
    for holder in holders:
        await eventually(lambda holder=holder: is_refused(holder))
    assert error_of(await app.refresh(second)) == (400, "invalid_grant")


async def test_an_app_can_only_buy_even_for_the_operator(market, customer, read):
    owner = market.operator
    await owner.send("/v1/accounts/operator/credits", {"amount": "1", "reason": "For a test"})
    endpoint = await owner.sell(count_words)
    app = await App.register(market)
    reader = await read(market, owner)
    agent = app.holding(await app.connect(reader, scope="buy manage sell"))
    own, earlier = [await each.task(conversation="c", key="k") for each in (agent, owner)]
    assert (await agent.task(conversation="c", key="k"))["id"] == own["id"] != earlier["id"]
    assert (await agent.wait_for(own))["status"] == "completed"
    assert (await agent.order(conversation="c", after=earlier["id"])).is_client_error
    assert (await agent.order(conversation="c", after=own["id"])).is_success
    for task in (earlier, await customer.task()):
        assert (await agent.get(f"/v1/tasks/{task['id']}")).status_code == 404
        assert (await agent.post(f"/v1/tasks/{task['id']}/cancel")).status_code == 404
    # The app would be refused if it joined this turn, since the agent takes no history.
    await owner.task(conversation="d")
    asked = {"model": "text.count_words", "input": "a b", "conversation": "d"}
    response = f"/openai/v1/responses/{(await agent.send('/openai/v1/responses', asked))['id']}"
    assert (await agent.get(response)).is_success
    assert (await agent.delete(response)).status_code == 403
    assert endpoint.url in (await owner.get("/v1/agents/operator/agent")).text
    assert endpoint.url not in (await agent.get("/v1/agents/operator/agent")).text

    reachable = set()
    for path, operations in (await agent.read("/openapi.json"))["paths"].items():
        for method, operation in operations.items():
            is_public = method == "get" and {} in (operation.get("security") or [{"key": []}])
            if path.startswith("/v1/") and not is_public:
                answer = await agent.request(method, re.sub(r"{\w+}", "x", path))
                if answer.status_code != 403:
                    reachable.add(operation["operationId"])
    assert reachable == {
        *("create_task", "get_task", "stream_task_events", "cancel_task", "reply_to_task"),
        *("create_quote", "upload_file", "get_file", "download_file", "get_own_key"),
        *("create_batch", "get_batch", "resume_batch", "cancel_batch"),
        *("list_batch_rows", "download_batch_results"),
    }

    narrow = await app.connect(reader, resource=f"{market.url}/mcp?tools=general")
    assert (await app.holding(narrow).order()).status_code == 401
    assert (await app.holding(narrow).get("/openai/v1/models")).status_code == 401
    assert error_of(await app.refresh(narrow, resource=market.url)) == (400, "invalid_target")
    async with mcp_client(app.holding(narrow)) as mcp:
        assert (await mcp.list_tools()).tools


async def test_an_app_has_its_own_notes_and_replays(market, seller, customer, read):
    app, reader = await App.register(market), await read(market, customer)
    parties = {"owner": customer}
    for name in ("first", "second"):
        parties[name] = app.holding(await app.connect(reader))
    keeper = await Rememberer.sold_by(seller, name="keeper")
    await seller.sell(count_words)
    recalled, batches, tasks = [], [], []
    for name, party in parties.items():
        await keeper.remember(party, f"{name} ships by sea.")
        recalled.append(await keeper.recall(market, "ships"))
        rows = {"capability": "text.count_words", "rows": [{"text": "a b"}]}
        batches.append(await party.post("/v1/batches", rows, headers={"Idempotency-Key": "k"}))
        message = {"messageId": "1", "role": "user", "parts": [{"kind": "text", "text": "a b"}]}
        tasks.append(await party.post("/a2a/acme/agent", rpc("message/send", message=message)))
    await keeper.remember(customer)
    recalled.append(await keeper.recall(market, "ships"))

    assert recalled == [[f"{name} ships by sea."] for name in (*parties, "owner")]
    assert len({each.json()["id"] for each in batches}) == 3
    assert len({each.json()["result"]["id"] for each in tasks}) == 3
    assert ("acme/keeper", "decision", "first ships by sea.") in await kept(customer)
    await customer.delete("/v1/memory")
    assert await kept(customer) == set()


async def test_a_files_link_opens_for_a_host_and_in_its_users_browser(
    market, seller, customer, read
):
    app, reader = await App.register(market), await read(market, customer)
    host = app.holding(await app.connect(reader, resource=f"{market.url}/mcp"))
    id = await upload(customer, b"paid for")
    link, as_browser = f"/v1/files/{id}/content", {"Accept": "text/html,*/*"}

    assert await download(host, id) == b"paid for"
    assert (await reader.http.get(link, headers=as_browser)).content == b"paid for"
    stranger, other = await read(market), await read(market, seller)
    assert (await stranger.http.get(link, headers=as_browser)).url.path == "/sign-in"
    assert (await other.http.get(link, headers=as_browser)).status_code == 404
    assert (await market.stranger.get(link)).status_code == 401


async def test_a_code_works_once_and_only_for_its_own_request(market, customer, read, sql):
    app, other = await App.register(market), await App.register(market)
    reader = await read(market, customer)
    answer = answer_in(await app.ask(reader))
    assert (answer["state"], answer["iss"]) == ("a b&c", market.url)
    code, other.verifier = answer["code"], app.verifier
    assert error_of(await other.exchange(code)) == (400, "invalid_grant")
    assert error_of(await app.exchange(code, code_verifier="x" * 43)) == (400, "invalid_grant")
    assert error_of(await app.exchange(code, redirect_uri=f"{CALLBACK}/x"))[0] == 400
    assert error_of(await app.exchange(code, client_secret="wrong")) == (401, "invalid_client")
    assert error_of(await app.exchange(code, client_id="a\0")) == (401, "invalid_client")
    assert error_of(await app.post("/oauth/token", code=["a", "b"])) == (400, "invalid_request")
    form = {"grant_type": "authorization_code", "code": code, "code_verifier": app.verifier}
    issued = await market.http.post("/oauth/token", data=form, auth=(app.client_id, app.secret))
    tokens = issued.json()
    assert issued.headers["cache-control"] == "no-store"
    assert not await is_refused(app.holding(tokens))

    family = tokens["refresh_token"].partition("-")[0]
    secrets = (code, app.secret, family, tokens["refresh_token"], tokens["access_token"])
    for table in ("api_keys", "oauth_clients", "oauth_grants", "access_tokens"):
        stored = await sql.fetchval(f"SELECT string_agg(t::text, '') FROM {table} t")
        assert not any(each in stored or each.encode().hex() in stored for each in secrets)
    for secret in secrets[:-1]:
        assert await is_refused(Party(market, None, secret))

    assert error_of(await app.exchange(code)) == (400, "invalid_grant")
    assert await is_refused(app.holding(tokens))


async def test_tokens_rotate_expire_and_end_when_reused(deployment, read, sql):
    market = await deployment.start(clock := SkippingClock())
    customer = await market.account("alice")
    app = await App.register(market, token_endpoint_auth_method="none")
    reader = await read(market, customer)
    first, revoked, idle = [await app.connect(reader) for _ in range(3)]
    unused_code = answer_in(await app.ask(reader))["code"]
    await App.register(market)

    stranger = await App.register(market)
    assert (await stranger.post("/oauth/revoke", token=revoked["access_token"])).is_success
    assert not await is_refused(app.holding(revoked))
    assert (await app.post("/oauth/revoke", token=revoked["refresh_token"])).is_success
    assert await is_refused(app.holding(revoked))

    assert not await is_refused(app.holding(first))
    clock.seconds += 3_601
    assert await is_refused(app.holding(first))
    assert error_of(await app.exchange(unused_code)) == (400, "invalid_grant")
    answers = await asyncio.gather(*(app.refresh(first, scope="buy manage") for _ in range(4)))
    assert len({(each.json()["refresh_token"], each.json()["scope"]) for each in answers}) == 1
    second = answers[0].json()
    third = (await app.refresh(second)).json()
    assert (await app.refresh(first)).json()["refresh_token"] == third["refresh_token"]
    assert third["scope"] == "buy"
    assert not await is_refused(app.holding(third))
    clock.seconds += 61
    assert error_of(await app.refresh(first)) == (400, "invalid_grant")
    assert await is_refused(app.holding(third))

    await market.inner.oauth_grants.clear_expired()
    assert len(await apps_of(customer)) == 1
    clock.seconds += 91 * DAY
    assert error_of(await app.refresh(idle)) == (400, "invalid_grant")
    for _ in range(2):
        await market.inner.oauth_grants.clear_expired()
    assert await apps_of(customer) == []
    assert [row["id"] for row in await sql.fetch("SELECT id FROM oauth_clients")] == [app.client_id]
    assert not await sql.fetch("SELECT FROM oauth_grants UNION ALL SELECT FROM access_tokens")


async def test_the_consent_page_sends_nobody_to_an_unregistered_address(market, customer, read):
    name, native = "<b>Bank</b>\u202e", "http://127.0.0.1/cb"
    uris = [CALLBACK, native, "com.example.app:/cb"]
    app = await App.register(market, client_name=name, redirect_uris=uris)
    await (reader := await read(market)).open(app.link())
    sign_in = reader.answer.url
    await reader.open(await link_for(customer))
    await reader.open(sign_in)
    assert (sign_in.path, reader.path) == ("/sign-in", "/oauth/authorize")
    reader.http.follow_redirects = False
    assert await reader.open(app.link()) == 200
    assert "App<b>Bank</b> Access goes toapp.example" in reader.text
    assert "not verified" in reader.text
    assert "frame-ancestors 'none'" in reader.answer.headers["content-security-policy"]
    assert await reader.submit("/oauth/authorize", _token="forged") == 403
    for amount in ("", "-1", "lots"):
        assert await reader.submit("/oauth/authorize", amount=amount) == 400
    denied = answer_in(await app.ask(reader, {"decision": "deny"}))
    assert denied == {"error": "access_denied", "state": "a b&c", "iss": market.url}
    assert await apps_of(customer) == []

    for uri in (
        *(f"{CALLBACK}/", f"{CALLBACK}?x=1", "https://app.example:8443/callback", None),
        *("https://app.example/x/../callback", "http://127.0.0.1:9/other", "http://localhost/cb"),
    ):
        assert await reader.open(app.link(redirect_uri=uri)) == 400
        assert "redirect_uri" in reader.text
    assert await reader.open(app.link(client_id="unknown")) == 400
    for changes, error in [
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"code_challenge": None}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
    ]:
        assert await reader.open(app.link(**changes)) == 400
        back = reader.html.css_first("main a").attributes["href"]
        assert await reader.open(app.link(redirect_uri=native, **changes)) == 303
        assert answer_in(back) == answer_in(reader.answer.headers["location"])
        assert answer_in(back)["error"] == error
    for uri in ("http://127.0.0.1:50123/cb", uris[-1]):
        assert (await app.ask(reader, redirect_uri=uri)).startswith(f"{uri}?code=")
        assert "a program on this device" in reader.text


async def test_registration_is_checked_and_bounded(market, customer, read, sql, monkeypatch):
    async def register(*uris, **more):
        return await market.stranger.post("/oauth/register", {"redirect_uris": uris, **more})

    for uri in (
        *("http://app.example/cb", "javascript:alert(1)", "file:///cb", f"{CALLBACK}#x"),
        *("https://good.example@app.example/", "https://good.example\\.app.example/"),
    ):
        assert error_of(await register(uri)) == (400, "invalid_redirect_uri")
    assert error_of(await register()) == (400, "invalid_client_metadata")
    assert error_of(await register(*[CALLBACK] * 21)) == (400, "invalid_redirect_uri")
    assert (await register(CALLBACK, client_name="x" * 20_000)).status_code == 413

    monkeypatch.setattr(limits, "OAUTH_UNUSED_CLIENTS", 2)
    monkeypatch.setattr(limits, "OAUTH_CLIENTS_PER_SENDER", 5)
    app = await App.register(market)
    tokens = await app.connect(await read(market, customer))
    assert [(await register(CALLBACK)).status_code for _ in range(5)] == [201] * 4 + [429]
    assert await sql.fetchval("SELECT count(*) FROM oauth_clients") == 3
    assert (await app.refresh(tokens)).is_success


@pytest.fixture
async def documents(tmp_path, monkeypatch):
    """An HTTPS site on loopback, which the server trusts. It gives `answers` by their paths."""
    signs = x509.KeyUsage(*[False] * 5, True, *[False] * 3)
    authority = issue(tmp_path, "ca", [x509.BasicConstraints(True, None), signs])
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    issue(tmp_path, "site", [loopback], authority)
    trust = ssl.create_default_context(cafile=tmp_path / "ca.crt")
    monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", trust)
    own = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    own.load_cert_chain(tmp_path / "site.crt", tmp_path / "site.key")
    answers, asked = {}, []

    async def answer(request):
        asked.append(request.path)
        return web.Response(**answers[request.path])

    await (runner := web.ServerRunner(web.Server(answer))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=own).start()
    yield f"https://127.0.0.1:{runner.addresses[0][1]}", answers, asked
    await runner.cleanup()


async def test_a_client_id_may_be_the_url_of_a_document(
    deployment, market, customer, read, documents
):
    site, answers, asked = documents

    def described(path, **changes):
        document = {"client_id": site + path, "client_name": "Chat", "redirect_uris": [CALLBACK]}
        answers[path] = {"text": json.dumps(document | changes)}
        return App(market, site + path)

    signs = {"token_endpoint_auth_method": "private_key_jwt"}
    app = described("/chat.json", **signs, token_endpoint_auth_methods_supported=["none"])
    answers["/chat.json"]["headers"] = {"Cache-Control": "max-age=300"}
    guarded = await read(
        at := await deployment.start(allow_private_endpoints=False), customer.at(at)
    )
    assert await guarded.open(app.link()) == 400
    assert "not public" in guarded.text
    await (await read(market)).open(app.link())
    assert asked == [], "Nothing is fetched past the guard, or before the visitor has signed in."

    reader = await read(market, customer)
    tokens = await app.connect(reader)
    assert "AppChat Described by127.0.0.1" in reader.text
    assert (await app.refresh(tokens)).is_success
    assert asked == ["/chat.json"]

    answers["/moved"] = {"status": 302, "headers": {"Location": "/chat.json"}}
    answers["/page"] = {"text": "<html>"}
    for faulty, cause in [
        (described("/copy", client_id=app.client_id), "not its own address"),
        (described("/signs", **signs), "token_endpoint_auth_method"),
        (described("/large", client_name="x" * 20_000), "larger than"),
        (described("/elsewhere", redirect_uris=["https://b.example/"]), "redirect_uri"),
        (App(market, f"{site}/moved"), "answered 302"),
        (App(market, f"{site}/page"), "JSON"),
    ]:
        assert await reader.open(faulty.link()) == 400
        assert cause in reader.text
