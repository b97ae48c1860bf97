"""TensorZero's gateway in front of the benchmarks' upstream, with no key, ledger or record."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from benchmarks import load, rig
from benchmarks.peers.environments import programs_of
from benchmarks.targets import TEXT, Target, asking

_VERSION = "2026.6.0"
_CHAT = {"model": "tensorzero::model_name::bench", "messages": [{"role": "user", "content": TEXT}]}
_ENVIRONMENT = {"TENSORZERO_DISABLE_PSEUDONYMOUS_USAGE_ANALYTICS": "1", "RUST_LOG": "error"}
_CONFIG = """
[gateway]
disable_pseudonymous_usage_analytics = true
observability.enabled = false

[models.bench]
routing = ["upstream"]

[models.bench.providers.upstream]
type = "openai"
api_base = "http://127.0.0.1:{port}/"
model_name = "bench"
api_key_location = "none"
"""


@contextmanager
def serving(upstream_port: int) -> Iterator[Target]:
    programs = programs_of(f"tensorzero-{_VERSION}", [f"tensorzero=={_VERSION}"])
    with TemporaryDirectory() as home:
        config, address = Path(home, "tensorzero.toml"), Path(home, "address")
        config.write_text(_CONFIG.format(port=upstream_port))
        address.touch()
        app = Path(__file__).with_name("tensorzero_app.py")
        command = [str(programs / "python"), "-I", str(app), str(config), str(address)]
        with rig.spawned(command, _ENVIRONMENT) as gateway:
            rig.wait_until(lambda: bool(address.read_text()), gateway)
            port = urlsplit(address.read_text()).port or 0
            chat = load.post(json.dumps(_CHAT).encode(), "none", path="/openai/v1/chat/completions")
            yield asking("TensorZero", port, gateway.pid, [chat], f"{TEXT}.".encode(), status=200)
