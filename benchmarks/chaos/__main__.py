"""The command: `python -m benchmarks.chaos`."""

import asyncio
import gc
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import click
import uvloop

from benchmarks.chaos import pgbouncer
from benchmarks.chaos.cluster import installed_programs
from benchmarks.chaos.faults import KINDS, ON_LOOPBACK
from benchmarks.chaos.network import RunFailed, is_isolated, isolate
from benchmarks.chaos.report import Report
from benchmarks.chaos.run import Run, Size

_COUNT = click.IntRange(0, 1_000)


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=1, help="Decides the orders and the faults.")
@click.option("--tasks", type=click.IntRange(100, 1_000_000), default=250_000, help="At least.")
@click.option("--faults", type=_COUNT, default=400, help="With 0, there is only the restart.")
@click.option("--restarts", type=_COUNT, default=3, help="Servers restarted in order, first.")
@click.option("--plant", is_flag=True, help="Then try the checker on a fault of each kind.")
@click.option("--logs", type=click.Path(file_okay=False, path_type=Path), help="Keep them here.")
@click.option("--loopback", is_flag=True, help="Leave out the faults that need root.")
@click.option("--only", default="", help="Inject only the faults with this in their name.")
def main(
    *,
    seed: int,
    tasks: int,
    faults: int,
    restarts: int,
    plant: bool,
    logs: Path | None,
    loopback: bool,
    only: str,
) -> None:
    """Run a marketplace under load and faults, and check its books."""
    kinds = [kind for kind in (ON_LOOPBACK if loopback else KINDS) if only in kind.name]
    if not kinds:
        raise click.BadParameter("No fault has that in its name.", param_hint="--only")
    if not (set(kinds) <= set(ON_LOOPBACK) or is_isolated()):
        _start_again_in_namespaces()
    # Or the collector would walk all that the customers were told, over and over.
    gc.set_threshold(100_000)
    started = time.monotonic()

    def say(news: str) -> None:
        click.echo(f"{time.monotonic() - started:5.0f} s  {news}", err=True)

    run = Run(seed, Size(tasks, faults, restarts), kinds, say)
    with tempfile.TemporaryDirectory(prefix="piecework-chaos-") as home:
        try:
            report = uvloop.run(_until_signalled(run, Path(home), plant))
        except* RunFailed as failures:
            sys.exit(str(failures.exceptions[0]))
        except* asyncio.CancelledError:
            sys.exit("Stopped.")
        finally:
            if logs:
                _keep_logs(Path(home), logs)
    say("checked")
    click.echo(f"\n{report}")
    sys.exit(0 if report.has_passed else 1)


def _start_again_in_namespaces() -> None:
    """No package can be fetched from there, so everything is installed first."""
    installed_programs()
    pgbouncer.installed()
    try:
        isolate(["-m", "benchmarks.chaos", *sys.argv[1:]])
    except RunFailed as failure:
        sys.exit(
            f"Partitions and full disks need namespaces, which the run cannot make. {failure}\n"
            "Run it as root, or leave those faults out with --loopback."
        )


async def _until_signalled(run: Run, home: Path, plant: bool) -> Report:
    running = asyncio.create_task(run.carry_out(home, plant=plant))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, running.cancel)
    return await running


def _keep_logs(home: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for log in home.glob("*.log"):
        shutil.copy(log, folder)


if __name__ == "__main__":
    main()
