"""Two hosts, as network namespaces, and a real Caddy.

Run as a module, it makes the hosts, prints them, and keeps them until its input closes.
"""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from benchmarks.chaos.network import Host, Namespaces, RunFailed, is_isolated, isolate
from piecework.server.embedded.daemon import Progress
from piecework.server.embedded.installer import Cache, cache_directory

#: Caddy signs its own certificates, contacts nobody, and changes nothing of the machine's.
OFFLINE_CADDY = """{
	admin off
	local_certs
	skip_install_trust
	ocsp_stapling off
	auto_https disable_redirects
	default_bind %s
}
"""


def caddy():
    if found := shutil.which("caddy"):
        return found
    cache = Cache(cache_directory(os.environ, print), Progress(print))
    return str(
        cache.installed("caddy", "Caddy", lambda i: i.from_conda_forge("caddy")) / "bin/caddy"
    )


@contextmanager
def two_hosts():
    """Yields the hosts and None, or else two loopback addresses and the reason for that."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-m", __name__], text=True, **pipes) as router:
        if line := router.stdout.readline():
            yield [Host(*each) for each in json.loads(line)], None
        else:
            yield [Host("127.0.0.3"), Host("127.0.0.2")], router.stderr.read().strip()


def _keep_hosts():
    if not is_isolated():
        isolate(["-m", __spec__.name])
    with ExitStack() as stack:
        network = Namespaces(stack)
        print(json.dumps([network.add_host(), network.add_host()]), flush=True)  # noqa: T201
        sys.stdin.read()


if __name__ == "__main__":
    try:
        _keep_hosts()
    except RunFailed as failure:
        sys.exit(str(failure))
