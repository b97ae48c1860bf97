"""Runs TensorZero's gateway from its wheel, on a loopback port that it picks and writes down."""

import signal
import sys
from pathlib import Path

from tensorzero import _start_http_gateway  # type: ignore[import-not-found]

if __name__ == "__main__":
    config, address = sys.argv[1:]
    gateway = _start_http_gateway(
        config_file=config,
        clickhouse_url=None,
        postgres_url=None,
        valkey_url=None,
        async_setup=False,
    )
    Path(address).write_text(gateway.base_url)
    signal.pause()
