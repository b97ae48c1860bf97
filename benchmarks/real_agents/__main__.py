"""Imports other people's MCP and A2A servers, and calls every tool through a marketplace.

Run it with `make real-agents`. The servers are installed in Piecework's cache on first use, and
everything stays on loopback. It exits with 1 if a call fails, or a tool has no case.
"""

import gzip
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any, NamedTuple

import httpx

from benchmarks import rig
from benchmarks.peers.environments import programs_of
from piecework.server.embedded.daemon import Progress
from piecework.server.embedded.installer import Cache, Installation, cache_directory

_AGENTS = (
    *("fastmcp==4.2.12", "fasta2a==2.1.1"),
    *("mcp-server-fetch==2026.10.24", "mcp-server-time==2026.10.19"),
)
_EVERYTHING = "@modelcontextprotocol/server-everything"
_HERE = Path(__file__).parent
_PIECEWORK = str(Path(sys.executable).with_name("piecework"))
_SAID = 'é水 "a"\n&b'
Json = dict[str, Any]


class Case(NamedTuple):
    operation: str
    #: By the agent's own names.
    input: Json
    #: The whole output by mapping path, with files as bytes; or a test of it; or an error's code.
    expected: Json | Callable[[Json], object] | str


def _says(*words: str) -> Callable[[Json], bool]:
    return lambda output: all(each in output["$text"] for each in words)


_FASTMCP = [
    Case(
        "book",
        {"guests": [_SAID]},
        {"guests": [_SAID], "at": "2027-01-02T19:30:00", "note": "none given"},
    ),
    Case("book", {"guests": ["a"], "note": None}, lambda output: output.get("note") is None),
    Case("squares", {"numbers": [2, 3]}, {"result": [4, 9]}),
    Case("squares", {"numbers": []}, {"result": []}),
    Case(
        "query",
        {"table": "t"},
        {"$text": "Found 1 row.", "$other_data": {"rows": [{"table": "t"}]}},
    ),
    Case("draw", {"label": _SAID}, {"$text": "Drawn.", "$files": [_SAID.encode(), b"\0\1"]}),
    Case("zone", {"name": "Mars/X"}, "invalid_input"),
]
_FASTA2A = [
    Case(
        "chat",
        {"message": _SAID},
        {"$text": _SAID.upper(), "$other_data": {"n": len(_SAID)}, "$files": [b"\0\1"]},
    )
]
_NOON = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
_TIME = [
    *[Case("get_current_time", {"timezone": "Mars/X"}, "invalid_input")] * 4,
    Case("get_current_time", {"timezone": "Asia/Tokyo"}, lambda output: "+09:00" in str(output)),
    Case("convert_time", _NOON, lambda output: "T21:00:00+09:00" in str(output)),
    Case("convert_time", _NOON | {"time": "25:99"}, "invalid_input"),
]
_EVERY_TOOL = [
    Case("echo", {"message": _SAID}, {"$text": f"Echo: {_SAID}"}),
    Case("get-sum", {"a": 2, "b": 0.5}, _says("2.5")),
    Case(
        "get-env",
        {},
        lambda output: "PATH" in output["$text"] and "PIECEWORK" not in output["$text"],
    ),
    Case("get-tiny-image", {}, lambda output: output["$files"][0].startswith(b"\x89PNG")),
    Case(
        "get-annotated-message",
        {"messageType": "success", "includeImage": True},
        lambda output: "success" in output["$text"] and len(output["$files"]) == 1,
    ),
    Case("get-resource-links", {"count": 3}, lambda output: output["$text"].count("demo://") == 3),
    Case("get-resource-reference", {"resourceType": "Text", "resourceId": 7}, _says("Resource 7:")),
    Case(
        "get-resource-reference",
        {"resourceType": "Blob", "resourceId": 8},
        lambda output: b"Resource 8:" in output["$files"][0],
    ),
    Case(
        "get-structured-content",
        {"location": "Chicago"},
        lambda output: output.keys() == {"temperature", "conditions", "humidity"},
    ),
    Case(
        "gzip-file-as-resource",
        {"name": "a.gz", "data": "data:text/plain;base64,aGk=", "outputType": "resource"},
        lambda output: gzip.decompress(output["$files"][0]) == b"hi",
    ),
    Case("trigger-long-running-operation", {"duration": 1, "steps": 2}, _says("completed")),
    Case("toggle-simulated-logging", {}, _says("Started")),
    Case("toggle-subscriber-updates", {}, _says("Started")),
]


def _fetching(site: str) -> list[Case]:
    return [
        Case("fetch", {"url": f"{site}/page"}, _says("Wheels turn.")),
        Case("fetch", {"url": f"{site}/page", "raw": True, "max_length": 9}, _says("<html><bo")),
        Case("fetch", {"url": f"{site}/missing"}, "invalid_input"),
    ]


class _Market:
    """The seller imports by the command, and another account orders."""

    def __init__(self, market: rig.Rig, http: httpx.Client, folder: str) -> None:
        self.failures = self.calls = 0
        self._http, self._folder = http, folder
        key = market.operator.create_account("acme").api_key
        # Servers get no more than this. With Node on its path, mcp-server-fetch would run npm.
        self._environment = {"PATH": folder, "HOME": folder}
        self._environment |= {"PIECEWORK_URL": market.url, "PIECEWORK_API_KEY": key}

    def over_http(self, name: str, kind: str, path: str, cases: list[Case], *command: str) -> None:
        port = rig.free_port()
        url, quiet = f"http://127.0.0.1:{port}", {"FASTMCP_CHECK_FOR_UPDATES": "off"}
        with rig.spawned([*command, str(port)], quiet) as server:
            rig.wait_until(lambda: rig.answers(url), server)
            self._try(name, self._import(kind, "--name", name, url + path), cases)

    def over_stdio(self, name: str, cases: list[Case], *command: str) -> None:
        manifest = f"{self._folder}/{name}.yaml"
        draft = self._import("mcp", "--name", name, "--manifest", manifest, "--", *command)
        bridge = [_PIECEWORK, "bridge", manifest, "--", *command]
        with rig.spawned(bridge, self._environment) as process:
            listing = f"/v1/agents/acme/{name}"
            rig.wait_until(lambda: self._http.get(listing).json()["available"], process)
            self._try(name, draft, cases)

    def _import(self, kind: str, *arguments: str) -> Json:
        command = [_PIECEWORK, "import", kind, "--json", "--include", "*", *arguments]
        draft: Json = json.loads(subprocess.check_output(command, env=self._environment))
        return draft

    def _try(self, name: str, draft: Json, cases: list[Case]) -> None:
        untried = {each["operation"] for each in draft["matches"]} - {c.operation for c in cases}
        faults = [fault for case in cases if (fault := self._fault(draft, case))]
        print(f"{name}: {len(cases) - len(faults)} of {len(cases)} calls", flush=True)
        for line in (*faults, *(f"{each} has no case" for each in untried)):
            print(f"  FAILED {line:.600}")
        for skipped in draft["skipped"]:
            print(f"  {skipped['name']} is not imported. {skipped['reason']}")
        self.failures += len(faults) + len(untried)
        self.calls += len(cases)

    def _fault(self, draft: Json, case: Case) -> str | None:
        if not (matches := [it for it in draft["matches"] if it["operation"] == case.operation]):
            return f"{case.operation} was not imported"
        fields = {it["name"]: it["field"] for it in matches if it["role"] == "input"}
        paths = {it["field"]: it["path"] for it in matches if it["role"] == "output"}
        input = {fields[name]: value for name, value in case.input.items()}
        order = {"capability": matches[0]["capability"], "input": input}
        task = self._http.post("/v1/tasks", json=order, headers={"Prefer": "wait=60"}).json()
        if task.get("status") != "completed":
            error = task.get("error") or task
            return None if error.get("code") == case.expected else f"{case.operation}: {error}"
        output = {paths.get(name, name): value for name, value in task["output"].items()}
        if ids := output.get("$files"):
            output["$files"] = [self._http.get(f"/v1/files/{id}/content").content for id in ids]
        fits = case.expected(output) if callable(case.expected) else output == case.expected
        return None if fits else f"{case.operation}: {output}"


class _Page(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200 if self.path == "/page" else 404)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<html><body><p>Wheels turn.</p></body></html>")

    def log_message(self, *_: Any) -> None:
        """Keeps the report free of requests."""


@contextmanager
def _site() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), _Page) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def _everything() -> list[str]:
    if not (node := shutil.which("node")):
        raise SystemExit("This needs Node and npm on PATH.")

    def install(installation: Installation) -> None:
        place = ("--prefix", str(installation.staged))
        installation.run("npm", "install", *place, "--ignore-scripts", f"{_EVERYTHING}@2026.8.31")

    cache = Cache(cache_directory(os.environ, print), Progress(print))
    folder = cache.installed("benchmark-everything", _EVERYTHING, install)
    return [node, str(folder / "node_modules" / _EVERYTHING / "dist" / "index.js")]


def main() -> None:
    python = str(programs_of("agents", _AGENTS) / "python")
    older_python = str(programs_of("older-agents", ["fasta2a==0.6.1"]) / "python")
    fastmcp, fasta2a = str(_HERE / "fastmcp_server.py"), str(_HERE / "fasta2a_server.py")
    everything = _everything()
    with ExitStack() as stack:
        served = stack.enter_context(rig.marketplace(PIECEWORK_ALLOW_PRIVATE_ENDPOINTS="true"))
        headers = {"Authorization": f"Bearer {served.customer_key}"}
        http = httpx.Client(base_url=served.url, headers=headers, timeout=120, trust_env=False)
        market = _Market(
            served, stack.enter_context(http), stack.enter_context(TemporaryDirectory())
        )
        market.over_http("fasta2a", "a2a", "", _FASTA2A, python, fasta2a)
        market.over_http("older-fasta2a", "a2a", "", _FASTA2A, older_python, fasta2a)
        market.over_http("fastmcp", "mcp", "/mcp", _FASTMCP, python, fastmcp, "http")
        market.over_http("fastmcp-sse", "mcp", "/sse", _FASTMCP, python, fastmcp, "sse")
        market.over_stdio("everything", _EVERY_TOOL, *everything)
        market.over_stdio("time", _TIME, python, "-m", "mcp_server_time")
        fetch = (python, "-m", "mcp_server_fetch", "--allow-private-ips")
        market.over_stdio("fetch", _fetching(stack.enter_context(_site())), *fetch)
        served.audited_fees()
    print(f"{market.calls} calls, {market.failures} failures. The books balance.")
    sys.exit(bool(market.failures))


if __name__ == "__main__":
    main()
