"""DBOS, on a PostgreSQL of its own that has the same settings as Piecework's, fsync among them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import asyncpg
import uvloop

from benchmarks import load, rig
from benchmarks.peers.environments import programs_of
from benchmarks.targets import CALL, Target, asking
from piecework.server.embedded.services import embedded_services

#: It has no admin server, and reports to nobody unless it is given a Conductor key.
_VERSION = "3.9.0"
_STEPS = 3
_RECORDED = """
    SELECT count(*) FROM dbos.operation_outputs JOIN dbos.workflow_status USING (workflow_uuid)
    WHERE status = 'SUCCESS'
"""


@contextmanager
def serving() -> Iterator[Target]:
    programs = programs_of(f"dbos-{_VERSION}", [f"dbos=={_VERSION}", "litestar==2.25.0"])
    with TemporaryDirectory() as home, embedded_services(Path(home), lambda _: None) as services:
        port, app = rig.free_port(), Path(__file__).with_name("dbos_app.py")
        command = [str(programs / "python"), "-I", str(app), str(port)]
        with rig.spawned(command, {"DATABASE_URL": services.database_url}) as server:
            rig.wait_until(lambda: rig.answers(f"http://127.0.0.1:{port}/"), server)
            target = asking("DBOS", port, server.pid, [load.post(CALL, "none")], b'"word_count":3')
            yield target
        uvloop.run(_require_recorded(services.database_url, target.answers))


async def _require_recorded(database_url: str, workflows: int) -> None:
    connection = await asyncpg.connect(database_url)
    try:
        steps = await connection.fetchval(_RECORDED)
    finally:
        await connection.close()
    if steps != workflows * _STEPS:
        raise SystemExit(f"DBOS answered {workflows:,} workflows, but recorded {steps:,} steps.")
