"""An undo, and the run that it reverses."""

import pytest

from tests.harness import eventually
from tests.sdk.test_protocol import Worker, run

UNDO = {"capability": "text.undo", "undoes": "step"}


def undoable_worker(**options):
    worker = Worker(threaded=True, effects=["worked"], undo="text.undo", **options)

    @worker.agent.capability("text.undo", outputs=["summary"], price="0")
    def undo(text: str):
        """Undoes."""
        worker.runs.append(text)
        return {"summary": "undone" if worker.release.is_set() else "too early"}

    return worker


async def test_an_undo_waits_for_the_run_but_not_past_its_own_deadline(stage):
    worker = undoable_worker(held=True)
    async with worker.on(stage):
        await stage.assign("a", "work", step="step")
        await eventually(lambda: worker.runs)
        await stage.cancel("a")
        await stage.assign("hasty", "hasty undo", seconds=0.05, **UNDO)
        await stage.assign("patient", "patient undo", **UNDO)

        async def only_the_patient_waits():
            return await stage.roll_call() == {"capacity": 99, "running": ["patient"]}

        await eventually(only_the_patient_waits)
        worker.release.set()
        assert (await stage.result("patient"))["data"] == {"summary": "undone"}
        await stage.acknowledge("patient")
    assert (worker.runs, list(stage.results)) == (["work", "patient undo"], ["patient"])


@pytest.mark.parametrize(("undoes", "expected"), [("step", run(3)), ("another", run(1))])
async def test_a_success_is_forgotten_once_it_is_undone(stage, undoes, expected):
    async with undoable_worker().on(stage):
        assert await stage.ask("a", step="step") == run(1)
        await stage.ask("undo", capability="text.undo", undoes=undoes)
        assert await stage.ask("b", step="step") == expected
