"""A program that installs packages from conda-forge: `STAGED TARGET SPEC...`.

It is a process of its own so that it can be interrupted, and so that no server loads rattler.
"""

import asyncio
import sys
from pathlib import Path

from rattler import Client, Gateway, VirtualPackage, install, solve


async def install_packages(staged: Path, target: Path, specs: list[str]) -> None:
    """Install into `staged`, ready to be renamed to `target`. Downloads go beside `staged`."""
    client = Client.default_client()
    gateway = Gateway(cache_dir=staged.with_name("index"), client=client)
    records = await solve(["conda-forge"], specs, gateway, virtual_packages=VirtualPackage.detect())
    await install(
        records,
        staged,
        cache_dir=staged.with_name("packages"),
        alternative_target_prefix=target,
        client=client,
        show_progress=False,
    )


def main(staged: str, target: str, *specs: str) -> None:
    try:
        asyncio.run(install_packages(Path(staged), Path(target), list(specs)))
    except Exception as error:  # rattler's errors have no root of their own
        sys.exit(f"conda-forge: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
