"""A Python environment for each peer, made on first use in Piecework's cache."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from piecework.server.embedded.daemon import Progress
from piecework.server.embedded.installer import Cache, Installation, cache_directory

#: Every server in the comparison runs on these.
_SERVING = ("uvicorn==0.58.0", "uvloop==0.24.0", "httptools==0.9.0")


def programs_of(name: str, requirements: Sequence[str]) -> Path:
    """The environment is moved once it is whole, so its scripts must be given to its `python`."""

    def install(installation: Installation) -> None:
        installation.run(sys.executable, "-I", "-m", "venv", str(installation.staged))
        python = str(installation.staged / "bin" / "python")
        installation.run(python, "-I", "-m", "pip", "install", *requirements, *_SERVING)

    cache = Cache(cache_directory(os.environ, print), Progress(print))
    return cache.installed(f"benchmark-{name}", name, install) / "bin"
