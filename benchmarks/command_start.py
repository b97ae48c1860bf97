"""How long the `piecework` command takes from its start to its end, for what should feel instant.

    python -m benchmarks.command_start

`balance` asks a stand-in on loopback, so that the time is the command's and not a server's. Each
figure is a median, after one run that fills Python's cache of compiled modules.
"""

import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

RUNS = 11
TARGET_SECONDS = 0.3
_PIECEWORK = str(Path(sys.executable).with_name("piecework"))
_BALANCE = b'{"currency": "USD", "available": "1", "held": "0", "earnings": "0"}'
_TAB = {
    "_piecework_complete".upper(): "bash_complete",
    "COMP_WORDS": "piecework ",
    "COMP_CWORD": "1",
}


class _Balance(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(_BALANCE)


@contextmanager
def _stand_in() -> Iterator[str]:
    with HTTPServer(("127.0.0.1", 0), _Balance) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def _cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def _timed(command: list[str], environment: dict[str, str]) -> tuple[float, float]:
    began, cpu_before = time.perf_counter(), _cpu_seconds()
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began, _cpu_seconds() - cpu_before


def _report(title: str, command: list[str], environment: dict[str, str]) -> None:
    runs = [_timed(command, environment) for _ in range(1 + RUNS)][1:]
    wall, cpu = map(statistics.median, zip(*runs, strict=True))
    print(f"{title:<24}{wall:8.3f}{cpu:8.3f}{'  over the target' * (wall > TARGET_SECONDS)}")


def main() -> None:
    with _stand_in() as url:
        own = {"PIECEWORK_URL": url, "PIECEWORK_API_KEY": "key", "PYTHONDONTWRITEBYTECODE": ""}
        environment = os.environ | own
        print(f"{'Seconds':<24}{'wall':>8}{'CPU':>8}")
        _report("Python alone", [sys.executable, "-c", ""], environment)
        for line in ("--version", "--help", "call --help", "balance"):
            _report(f"piecework {line}", [_PIECEWORK, *line.split()], environment)
        _report("piecework <Tab>", [_PIECEWORK], environment | _TAB)


if __name__ == "__main__":
    main()
