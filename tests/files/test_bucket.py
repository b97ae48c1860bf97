import os
import sys
from random import Random

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from obstore.store import S3Store

from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, TryLater
from tests.harness.buckets import BUCKET, s3_server
from tests.harness.files import download, listed, on_disk, try_upload, upload
from tests.harness.servers import end

URL = f"s3://{BUCKET}/some/files"


@pytest.fixture
def no_aws_variables(monkeypatch):
    """A test's variables are the only ones of their kind, so nothing else can be reached."""
    for name in [n for n in os.environ if n.startswith("AWS_") or n.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def s3(tmp_path_factory, no_aws_variables, monkeypatch):
    async with s3_server(tmp_path_factory.mktemp("s3")) as (variables, process):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield variables, process


async def stored(variables):
    store = S3Store(
        BUCKET,
        endpoint=variables["AWS_ENDPOINT_URL"],
        access_key_id=variables["AWS_ACCESS_KEY_ID"],
        secret_access_key=variables["AWS_SECRET_ACCESS_KEY"],
        client_options={"allow_http": True},
    )
    return {each["path"] for each in await store.list().collect_async()}


async def test_files_are_kept_in_a_bucket_that_all_processes_share(
    s3, deployment, tmp_path, monkeypatch
):
    variables, process = s3
    first = await deployment.start(files_url=URL)
    second = await deployment.start(files_url=URL, home=str(tmp_path / "elsewhere"))
    customer = await first.account("alice")
    contents = [b"", b"small", Random(1).randbytes(12 * limits.MIB)]
    ids = [await upload(customer, content) for content in contents]

    assert [await download(customer.at(second), id) for id in ids] == contents
    await customer.at(second).delete(f"/v1/files/{ids.pop()}")
    assert await stored(variables) == {f"some/files/{id}" for id in ids}
    assert on_disk(tmp_path) == set()

    with monkeypatch.context() as changed:
        changed.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
        with pytest.raises(TryLater, match="Files cannot be kept in s3://piecework/some/files"):
            await deployment.start(files_url=URL)

    await end(process)
    assert await download(customer, ids[1]) == 503
    assert (await try_upload(customer, b"more")).status_code == 503
    assert await listed(customer) == ids[::-1]
    with pytest.raises(TryLater, match="Check PIECEWORK_FILES_URL"):
        await deployment.start(files_url=URL)


async def test_a_store_without_bulk_delete_will_do(deployment, no_aws_variables, monkeypatch):
    objects = {}

    async def store(request):
        if request.method == "PUT":
            objects[request.path] = await request.read()
            return web.Response(headers={"ETag": '"1"'})
        if request.method == "DELETE":
            del objects[request.path]
            return web.Response(status=204)
        return web.Response(status=405)

    app = web.Application()
    app.router.add_route("*", "/{key:.*}", store)
    async with TestServer(app) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "a-key")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-secret")
        customer = await (await deployment.start(files_url=URL)).account("alice")
        file_id = await upload(customer, b"small")
        assert objects == {f"/{BUCKET}/some/files/{file_id}": b"small"}

        await customer.delete(f"/v1/files/{file_id}")
        assert objects == {}


async def test_a_bucket_needs_keys_and_the_extra(deployment, monkeypatch):
    # Were either check to break, there would be no client to dial anything with.
    monkeypatch.setattr("piecework.server.files.s3.S3Store", None)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID", raising=False)
    with pytest.raises(InvalidRequest, match="needs AWS_ACCESS_KEY_ID"):
        await deployment.start(files_url=URL)
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(InvalidRequest, match='needs the extra "s3"'):
        await deployment.start(files_url=URL)
