"""The hosts of a run: network namespaces joined by veth pairs, or else all on loopback.

The run first moves into a network and a mount namespace of its own, and is the router there. So it
changes nothing of the machine's, and the kernel removes it all when the last process has ended.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from piecework.server.embedded.daemon import LOOPBACK

#: The variable that names the namespaces which `isolate` has left.
_LEFT = "CHAOS_LEFT_NAMESPACES"
_UNSHARE = ("unshare", "--net", "--mount", "--propagation=private")
_PROGRAMS = ("unshare", "nsenter", "ip", "mount")
#: Of the block that is reserved for benchmarks.
_ROUTER, _MOVING, _HOST = "198.18.0.1", "198.18.0.2", "198.18.1.{}"


class RunFailed(Exception):
    """The run could not be carried through."""


class Host(NamedTuple):
    address: str = LOOPBACK
    #: The process that keeps its namespace, and the router's end of its link.
    keeper: int | None = None
    link: str = ""

    def launch(
        self, command: Sequence[str], options: dict[str, Any]
    ) -> tuple[list[str], dict[str, Any]]:
        """The command and the options for `subprocess` that run a program here."""
        if not self.keeper:
            return list(command), options
        enter = [shutil.which("nsenter") or "nsenter", f"--target={self.keeper}", "--net"]
        if "user" in options:
            enter += [f"--setuid={options['user']}", f"--setgid={options['group']}"]
        kept = {name: options[name] for name in options.keys() & {"cwd", "env"}}
        return [*enter, *command], kept


class Network:
    """Loopback, which needs no rights and cannot be partitioned."""

    own_address = LOOPBACK

    def add_host(self) -> Host:
        return Host()


class Namespaces(Network):
    own_address = _ROUTER
    #: It leads to one host at a time, as a database's virtual IP does.
    moving_address = _MOVING

    def __init__(self, stack: ExitStack) -> None:
        if not is_isolated():
            raise RunFailed("The run is not in namespaces of its own.")
        self._stack = stack
        self._count = 0
        self._priorities = cycle(range(1, 32_000))
        _ip("link set lo up", f"address add {_ROUTER}/32 dev lo")
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")

    def add_host(self) -> Host:
        self._count += 1
        # It ends when its input closes, however the run ends.
        keep = ["unshare", "--net", "sh", "-c", "echo; read -r _"]
        keeper = subprocess.Popen(
            keep, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        if not (self._stack.enter_context(keeper).stdout and keeper.stdout.readline()):  # type: ignore[union-attr]
            raise RunFailed("A network namespace could not be made.")
        host = Host(_HOST.format(self._count), keeper.pid, f"host{self._count}")
        _ip(
            f"link add name {host.link} up type veth peer name uplink netns {keeper.pid}",
            f"route add {host.address} dev {host.link}",
        )
        _ip(
            "link set lo up",
            "link set uplink up",
            f"address add {host.address}/32 dev uplink",
            f"route add default via {_ROUTER} dev uplink onlink",
            at=host,
        )
        return host

    def move_address_to(self, host: Host) -> None:
        _ip(f"address replace {_MOVING}/32 dev lo", at=host)
        _ip(f"route replace {_MOVING} dev {host.link}")

    @contextmanager
    def partition(self, host: Host, others: Sequence[str] = ("all",)) -> Iterator[None]:
        """Packets between the host and those addresses vanish, with no error for their sender."""
        rules = [f"iif {host.link} to {other} blackhole" for other in others]
        rules += [f"from {other} to {host.address} blackhole" for other in others]
        # Without a priority of its own, deleting a wide rule may delete another's narrow one.
        rules = [f"priority {next(self._priorities)} {rule}" for rule in rules]
        _ip(*(f"rule add {rule}" for rule in rules))
        try:
            yield
        finally:
            _ip(*(f"rule del {rule}" for rule in rules))


def is_isolated() -> bool:
    """Whether `isolate` has moved this process to a network with nothing in it."""
    own = _own_namespaces()
    is_apart = set(own).isdisjoint(os.environ.get(_LEFT, " ".join(own)).split())
    return is_apart and len(Path("/proc/self/net/route").read_text().splitlines()) <= 1


def isolate(arguments: Sequence[str]) -> NoReturn:
    """Starts this Python again, with these arguments, in new namespaces."""
    if missing := [name for name in _PROGRAMS if not shutil.which(name)]:
        raise RunFailed(f"It lacks {', '.join(missing)}, from iproute2 and util-linux.")
    run(*_UNSHARE, "true")
    if _LEFT in os.environ:
        raise RunFailed("Its new namespaces are not empty.")
    environment = plain_environment() | {_LEFT: " ".join(_own_namespaces())}
    os.execvpe(_UNSHARE[0], [*_UNSHARE, sys.executable, *arguments], environment)  # noqa: S606


def _own_namespaces() -> list[str]:
    return [str(Path("/proc/self/ns", kind).readlink()) for kind in ("net", "mnt")]


def plain_environment() -> dict[str, str]:
    """Without the settings and the proxies of whoever runs this. Bytecode speeds up restarts."""
    return {
        name: value
        for name, value in os.environ.items()
        if name == "PIECEWORK_CACHE"
        or not (
            name.startswith(("PIECEWORK_", "OTEL_", "PYTHONDONTWRITE"))
            or name.lower().endswith("_proxy")
        )
    }


def run(*command: str, **options: Any) -> None:
    finished = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if finished.returncode:
        raise RunFailed(f"`{' '.join(command)}` failed: {finished.stderr.strip()}")


def _ip(*lines: str, at: Host | None = None) -> None:
    command, _ = (at or Host()).launch(["ip", "-batch", "-"], {})
    run(*command, input="\n".join(lines))
