"""A real S3 server on loopback: SeaweedFS, installed once from conda-forge."""

import asyncio
import json
import os
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path

import httpx
import pytest

from piecework.server.embedded.daemon import Progress, free_port
from piecework.server.embedded.installer import Cache, InstallFailed, cache_directory
from tests.harness.servers import end
from tests.harness.waiting import eventually

BUCKET = "piecework"
_KEYS = {"accessKey": "a-key-for-tests", "secretKey": "a-secret-for-tests"}
_SERVERS = ("master", "volume", "filer", "s3")
_OPTIONS = (
    *("-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
    *("-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=20"),
    *("-volume.minFreeSpace=0", "-filer", "-filer.localSocket=filer.sock"),
    *("-s3", "-s3.config=s3.json", "-s3.localSocket=s3.sock", "-s3.port.iceberg=0"),
)


@asynccontextmanager
async def s3_server(directory):
    """Yields the variables that reach a server with one bucket, and the process."""
    ports = _free_ports()
    identity = {"name": "tests", "credentials": [_KEYS], "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    with (directory / "log").open("wb") as log:
        process = await asyncio.create_subprocess_exec(
            await asyncio.to_thread(_program),
            *("-logtostderr", "server", *_OPTIONS),
            *(f"-{name}={port}" for name, port in ports.items()),
            cwd=directory,
            env={"HOME": str(directory), "AWS_EC2_METADATA_DISABLED": "true"},
            stdout=log,
            stderr=log,
        )
    try:
        await _wait_for_bucket(process, ports, directory / "log")
        yield _variables(ports["s3.port"]), process
    finally:
        await end(process)
        _remove_sockets(ports)


def _program():
    cache = Cache(cache_directory(os.environ, print), Progress(print))
    try:
        home = cache.installed("seaweedfs", "SeaweedFS", lambda i: i.from_conda_forge("seaweedfs"))
    except InstallFailed as failure:
        if "No candidates were found" in failure.detail:
            pytest.skip("conda-forge has no seaweedfs for this platform.")
        raise
    return home / "bin" / "weed"


def _free_ports():
    """It binds some only after seconds, so none is a port that the system hands out meanwhile.

    Those begin at 32768. Each process of a test run starts to look at a place of its own.
    """
    names = [f"{server}.{kind}" for server in _SERVERS for kind in ("port", "port.grpc")]
    candidates = count(12_000 + os.getpid() % 1_000 * 2 * len(names))
    free = (port for port in candidates if free_port(port) == port)
    return dict(zip(names, free, strict=False))


async def _wait_for_bucket(process, ports, log):
    async def has_bucket_or_ended():
        return process.returncode is not None or await _make_bucket(ports)

    try:
        await eventually(has_bucket_or_ended, seconds=60)
    except TimeoutError:
        pytest.fail(f"SeaweedFS made no bucket in time:\n{log.read_text()}")
    if process.returncode is not None:
        pytest.fail(f"SeaweedFS ended with status {process.returncode}:\n{log.read_text()}")


async def _make_bucket(ports):
    """A bucket is a folder of the filer's. A request that timed out may have made it already."""
    async with httpx.AsyncClient(trust_env=False, verify=False) as http:
        try:
            await http.get(f"http://127.0.0.1:{ports['s3.port']}/status")
            made = await http.post(f"http://127.0.0.1:{ports['filer.port']}/buckets/{BUCKET}/")
        except httpx.TransportError:
            return False
    return made.is_success or "already exists" in made.text


def _remove_sockets(ports):
    """It puts one in /tmp for each of its gRPC ports, and has no option for another place."""
    for server in _SERVERS:
        name = f"seaweedfs-{server}-grpc-{ports[f'{server}.port.grpc']}.sock"
        Path("/tmp", name).unlink(missing_ok=True)


def _variables(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": _KEYS["accessKey"],
        "AWS_SECRET_ACCESS_KEY": _KEYS["secretKey"],
    }
