import asyncio
import gzip
import socket
import threading
import traceback

import pytest
from aiohttp import web
from yarl import URL

from piecework_adapters.net.outbound import (
    AddressRefused,
    AnswerTooLarge,
    Broken,
    Outbound,
    TimedOut,
    Unreachable,
)
from piecework_schemas import limits

SECRETS = {"Authorization": "Bearer key", "webhook-signature": "v1,x", "X-Api-Key": "key"}


class Recorder:
    def __init__(self, status=200, **headers):
        self.status, self.headers, self.seen = status, headers, []

    async def __call__(self, request):
        self.seen.append((request.method, request.headers, await request.read()))
        return web.Response(status=self.status, headers=self.headers, body=b"answer")


async def send(outbound, url, method="POST", **options):
    body = b"work" if method == "POST" else None
    defaults = {"headers": SECRETS, "body": body, "timeout_seconds": 30, "max_bytes": 1000}
    return await outbound.request(method, url, **defaults | options)


async def failure(error, outbound, url, **options):
    with pytest.raises(error) as caught:
        await send(outbound, url, **options)
    logged = "".join(traceback.format_exception(error, caught.value, None))
    assert URL(url).host not in logged
    assert str(URL(url).port) not in logged
    return str(caught.value)


async def test_an_answer_of_any_status_comes_back_whole(outbound, serve):
    endpoint = Recorder(418, Flavour="tea")
    response = await send(outbound, await serve(endpoint))
    assert (response.status, response.headers["flavour"], response.body) == (418, "tea", b"answer")
    ((method, headers, body),) = endpoint.seen
    assert (method, headers["Authorization"], body) == ("POST", "Bearer key", b"work")


async def test_loopback_is_refused_unless_allowed(serve):
    endpoint = Recorder()
    url = await serve(endpoint)
    async with Outbound(allow_private=False) as guarded, Outbound(allow_private=True) as lenient:
        await failure(AddressRefused, guarded, url)
        assert endpoint.seen == []
        assert (await send(lenient, url)).status == 200


async def test_a_name_is_judged_by_the_address_that_is_dialled(outbound, serve, monkeypatch):
    private, public = Recorder(), Recorder()
    refused, allowed = URL(await serve(private, "127.0.0.2")), URL(await serve(public))
    answers = {"private.test": [refused], "mixed.test": [refused, allowed]}

    def look_up(host, *_, **__):
        stream = (socket.AF_INET, socket.SOCK_STREAM, 6, "")
        return [(*stream, (url.host, url.port)) for url in answers[host]]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    await failure(AddressRefused, outbound, str(refused.with_host("private.test")))
    redirect = Recorder(307, Location=str(refused.with_host("private.test")))
    await failure(AddressRefused, outbound, await serve(redirect))
    await send(outbound, str(allowed.with_host("mixed.test")))
    assert (len(private.seen), len(public.seen)) == (0, 1)


async def test_a_redirect_to_a_refused_address_is_not_followed(outbound, serve):
    private = Recorder()
    redirect = Recorder(307, Location=await serve(private, "127.0.0.2"))
    await failure(AddressRefused, outbound, await serve(redirect))
    assert private.seen == []


@pytest.mark.parametrize(
    ("method", "status", "final"),
    [("POST", 301, 301), ("POST", 303, 303), ("POST", 308, 200), ("GET", 302, 200)],
)
async def test_a_post_follows_only_redirects_that_keep_it(outbound, serve, method, status, final):
    redirect = Recorder(status, Location=await serve(Recorder()))
    assert (await send(outbound, await serve(redirect), method)).status == final


async def test_credentials_never_reach_another_origin(outbound, serve):
    other = Recorder()
    url = URL(await serve(Recorder(307, Location=await serve(other))))
    await send(outbound, str(url))
    await send(outbound, str(url.with_user("seller").with_password("word")), headers={})
    assert [body for _, _, body in other.seen] == [b"work", b"work"]
    assert not any(name in headers for _, headers, _ in other.seen for name in SECRETS)


async def test_redirects_within_an_origin_keep_credentials_and_are_bounded(outbound, serve):
    loop = Recorder(307, Location="/again")
    assert "redirected more than" in await failure(Broken, outbound, await serve(loop))
    keys = [headers["Authorization"] for _, headers, _ in loop.seen]
    assert keys == ["Bearer key"] * (limits.REDIRECTS + 1)


async def test_no_cookie_is_kept_and_no_proxy_is_used(serve, monkeypatch):
    proxy, endpoint = Recorder(), Recorder(**{"Set-Cookie": "a=b"})
    monkeypatch.setenv("http_proxy", await serve(proxy))
    monkeypatch.setenv("no_proxy", "")
    url = str(URL(await serve(endpoint)).with_host("localhost"))
    async with Outbound(allow_private=False, policy=lambda at: str(at) == "127.0.0.1") as client:
        await send(client, url)
        await send(client, url)
    assert ["Cookie" in headers for _, headers, _ in endpoint.seen] == [False, False]
    assert proxy.seen == []


async def test_unreachable_means_that_nothing_was_sent(outbound, serve):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        await failure(Unreachable, outbound, url)
        await failure(Broken, outbound, await serve(Recorder(307, Location=url)))


async def test_a_failed_handshake_is_unreachable(outbound, serve):
    url = (await serve(Recorder())).replace("http:", "https:")
    assert "TLS" in await failure(Unreachable, outbound, url)


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        b"not http\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nshort",
        b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 5\r\n\r\nplain",
    ],
)
async def test_a_broken_answer_is_broken_and_the_post_is_not_repeated(outbound, serve, answer):
    calls = []

    async def endpoint(request):
        calls.append(await request.read())
        request.transport.write(answer)
        request.transport.close()
        return web.Response()

    await failure(Broken, outbound, await serve(endpoint))
    assert calls == [b"work"]


async def test_the_deadline_covers_an_answer_that_trickles(outbound, serve):
    async def endpoint(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for _ in range(900):
            await response.write(b".")
            await asyncio.sleep(0.02)
        return response

    await failure(TimedOut, outbound, await serve(endpoint), timeout_seconds=0.2)


@pytest.mark.parametrize("compressed", [False, True])
async def test_the_cap_counts_decompressed_bytes(outbound, serve, compressed):
    async def endpoint(request):
        body = bytes(int(request.query["size"]))
        if compressed:
            return web.Response(body=gzip.compress(body), headers={"Content-Encoding": "gzip"})
        return web.Response(body=body)

    url = await serve(endpoint)
    assert (await send(outbound, f"{url}?size=1000")).body == bytes(1000)
    await failure(AnswerTooLarge, outbound, f"{url}?size=1001")
    await failure(AnswerTooLarge, outbound, f"{url}?size=20000000", max_bytes=100_000)


async def test_calls_do_not_queue_behind_each_other(outbound, serve):
    everyone = asyncio.Barrier(300)

    async def endpoint(_):
        await everyone.wait()
        return web.Response()

    url = await serve(endpoint)
    responses = await asyncio.gather(*(send(outbound, url) for _ in range(everyone.parties)))
    assert {response.status for response in responses} == {200}


async def test_names_that_never_resolve_hold_up_nothing_else(outbound, serve, monkeypatch):
    url, over, real = URL(await serve(Recorder())), threading.Event(), socket.getaddrinfo

    def look_up(host, *rest):
        if host != "sound.test" and over.wait(60):
            raise socket.gaierror
        return real(url.host, *rest)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    hanging = asyncio.gather(
        *(failure(Unreachable, outbound, f"http://mute{n}.test:81") for n in range(40))
    )
    await asyncio.sleep(0)
    try:
        assert (await send(outbound, str(url.with_host("sound.test")))).status == 200
    finally:
        over.set()
        await hanging
