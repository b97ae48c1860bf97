"""The LiteLLM proxy, with no database, set up as its pages on production and benchmarks advise."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import load, rig
from benchmarks.peers.environments import programs_of
from benchmarks.targets import TEXT, Target, asking

_VERSION = "1.108.22"
_MODEL = "bench"
_CHAT = json.dumps({"model": _MODEL, "messages": [{"role": "user", "content": TEXT}]}).encode()
_ENVIRONMENT = {
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOG": "ERROR",
    "LITELLM_TELEMETRY_DISABLED": "true",
    # Each of these files is otherwise fetched from GitHub.
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "true",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "true",
    "LITELLM_LOCAL_BLOG_POSTS": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "true",
}


@contextmanager
def serving(upstream_port: int) -> Iterator[Target]:
    """Chats are answered by its own mock. Whatever else it asks a provider stays on loopback."""
    programs = programs_of(f"litellm-{_VERSION}", [f"litellm[proxy]=={_VERSION}"])
    port, key = rig.free_port(), f"sk-{secrets.token_hex(16)}"
    with TemporaryDirectory() as home:
        (config := Path(home, "config.yaml")).write_text(json.dumps(_config(key, upstream_port)))
        command = [str(programs / "python"), str(programs / "litellm"), "--config", str(config)]
        command += ["--host", "127.0.0.1", "--port", str(port), "--num_workers", "1"]
        # Nothing is inherited: given a DATABASE_URL, it would migrate that database.
        with rig.spawned(command, _ENVIRONMENT | {"HOME": home}) as proxy:
            rig.wait_until(lambda: rig.answers(f"http://127.0.0.1:{port}/health/liveliness"), proxy)
            request = load.post(_CHAT, key, path="/v1/chat/completions")
            yield asking("LiteLLM", port, proxy.pid, [request], b'"Mock response"', status=200)


def _config(key: str, upstream_port: int) -> dict[str, object]:
    upstream = {
        "model": "openai/gpt-4o",
        "api_key": "unused",
        "api_base": f"http://127.0.0.1:{upstream_port}/v1",
        # The cheaper of its two mocks, since no provider's client runs.
        "mock_response": "Mock response",
    }
    return {
        "model_list": [{"model_name": _MODEL, "litellm_params": upstream}],
        "litellm_settings": {"network_mock": True, "callbacks": [], "num_retries": 0},
        "general_settings": {"master_key": key},
    }
