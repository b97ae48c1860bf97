import asyncio
import hashlib
import tracemalloc
from contextlib import asynccontextmanager
from datetime import timedelta

from piecework_schemas import limits
from tests.harness import eventually
from tests.harness.files import LaterClock, download, listed, on_disk, try_upload, upload


async def in_pieces(count, piece):
    for _ in range(count):
        yield piece


@asynccontextmanager
async def begun_upload(party, size):
    """An upload that has sent its headers and one byte."""
    url = party.market.http.base_url
    reader, writer = await asyncio.open_connection(url.host, url.port)
    head = f"Host: here\r\nAuthorization: Bearer {party.key}\r\nContent-Length: {size}"
    writer.write(f"POST /v1/files HTTP/1.1\r\n{head}\r\n\r\nx".encode())
    try:
        yield reader
    finally:
        writer.close()
        await writer.wait_closed()


async def test_a_file_comes_back_as_it_went_to_its_owner_alone(market, customer, rival, tmp_path):
    content, name = b"<script>\0\xff</script>", 'r\u00e9sum\u00e9"; x=1.html'
    file = (await try_upload(customer, content, name, "text/html")).json()
    path = f"/v1/files/{file['id']}"
    assert (file["name"], file["media_type"], file["size"]) == (name, "text/html", len(content))
    assert file["sha256"] == hashlib.sha256(content).hexdigest()
    assert await customer.read(path) == file

    fetched = await customer.get(f"{path}/content")
    assert fetched.content == content
    assert fetched.headers["content-type"] == "text/html"
    assert fetched.headers["x-content-type-options"] == "nosniff"
    assert fetched.headers["content-security-policy"].startswith("sandbox")
    assert fetched.headers["content-disposition"] == (
        'attachment; filename="r_sum___ x_1.html"; '
        "filename*=UTF-8''r%C3%A9sum%C3%A9%22%3B%20x%3D1.html"
    )

    reader = await customer.new_key(scopes=["read"])
    assert await download(reader, file["id"]) == content
    assert (await try_upload(reader, b"x")).status_code == 403
    assert (await reader.delete(path)).status_code == 403
    assert await download(market.stranger, file["id"]) == 401
    assert await download(rival, file["id"]) == (await rival.delete(path)).status_code == 404
    assert await listed(rival) == []

    empty = await customer.send("/v1/files")
    assert (empty["name"], empty["media_type"]) == ("file", "application/octet-stream")
    assert await download(customer, empty["id"]) == b""
    assert await listed(customer) == [empty["id"], file["id"]]
    assert (await customer.delete(path)).status_code == 204
    assert await download(customer, file["id"]) == 404
    assert on_disk(tmp_path) == {empty["id"]}

    for name in ("a\r\nSet-Cookie: b", "../up", "..", "a\\b", "a\0", "x" * 256):
        assert (await try_upload(customer, b"x", name)).status_code == 400
    for media_type in ("text", "a/" + "b" * 300):
        assert (await try_upload(customer, b"x", media_type=media_type)).status_code == 400

    next(tmp_path.glob("files/*/*")).unlink()
    assert await download(customer, empty["id"]) == 503


async def test_the_largest_file_is_streamed_and_one_byte_more_is_refused(customer, tmp_path):
    piece, count = bytes(limits.MIB), limits.FILE_BYTES // limits.MIB
    tracemalloc.start()
    try:
        file_id = await upload(customer, in_pieces(count, piece))
        path, key = f"/v1/files/{file_id}/content", {"Authorization": f"Bearer {customer.key}"}
        async with customer.market.http.stream("GET", path, headers=key) as answer:
            size = sum([len(piece) async for piece in answer.aiter_raw()])
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert size == limits.FILE_BYTES > 4 * peak_bytes
    await customer.delete(f"/v1/files/{file_id}")

    async with begun_upload(customer, limits.FILE_BYTES + 1) as answer:
        assert b" 413 " in await answer.readline()
    assert on_disk(tmp_path) == set()


async def test_limits_hold_for_racing_uploads_and_unstated_sizes(customer, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "FILE_BYTES", 400)
    monkeypatch.setattr(limits, "STORED_BYTES_PER_ACCOUNT", 1_000)
    refused = await try_upload(customer, in_pieces(5, bytes(100)))
    assert refused.json()["detail"] == "A file may be 400 bytes at most."

    raced = await asyncio.gather(*(try_upload(customer, bytes(300)) for _ in range(6)))
    assert sorted(answer.status_code for answer in raced) == [201] * 3 + [413] * 3
    refused = await try_upload(customer, in_pieces(2, bytes(100)))
    assert "has 100 left" in refused.json()["detail"]
    assert on_disk(tmp_path) == set(await listed(customer))

    await customer.delete(f"/v1/files/{(await listed(customer))[0]}")
    await upload(customer, in_pieces(4, bytes(100)))


async def test_half_written_files_are_cleared(deployment, tmp_path):
    market = await deployment.start(clock := LaterClock())
    customer = await market.account("alice")
    kept = await upload(customer, b"whole")
    async with begun_upload(customer, 10):
        await eventually(lambda: len(on_disk(tmp_path)) == 2)
        assert await listed(customer) == [kept]
    await eventually(lambda: on_disk(tmp_path) == {kept})

    async with begun_upload(customer, 10):
        await eventually(lambda: len(on_disk(tmp_path)) == 2)
        await market.inner.file_access.file_store.clear()
        assert len(on_disk(tmp_path)) == 2
        clock.ahead = timedelta(hours=3)
        await market.inner.file_access.file_store.clear()
        assert on_disk(tmp_path) == {kept}
