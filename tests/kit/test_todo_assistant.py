"""The example on the loop, and a meter's way from a handler to a real bill."""

from datetime import UTC, datetime

from piecework.examples.todo_assistant import agent
from tests.harness.kit import rehearsing, tool_results
from tests.harness.models import calls, in_turn, says, scripted_model


async def test_it_creates_lists_updates_and_sums_up(monkeypatch):
    rehearsal = rehearsing(agent, clock=lambda: datetime(2030, 5, 6, 12, tzinfo=UTC))

    async def turn(*wanted, conversation="a"):
        model.answer = in_turn(calls(*wanted), "Done.")
        step = await rehearsal.call("todo.chat", {"message": "Please."}, conversation=conversation)
        assert step.outcome == "verified", step.detail
        return tool_results(model.chats[-1])[-1]

    async with scripted_model() as model:
        model.configure(monkeypatch)
        dues = {"Call Ann": None, "Pay rent": "2030-05-06", "File tax": "2030-04-30"}
        await turn(*[("create_item", {"title": title, "due": dues[title]}) for title in dues])
        listed = await turn(("list_items", {}))
        await turn(("update_status", {"number": 1, "status": "done"}))
        absent = await turn(("update_status", {"number": 9, "status": "done"}))
        summary = await turn(("daily_summary", {}))
        elsewhere = await turn(("list_items", {}), conversation="b")
        alone = await rehearsal.call("todo.chat", {"message": "Please."})
    assert [item["number"] for item in listed["data"]] == [3, 2, 1]
    assert (absent["code"], elsewhere["data"], alone.outcome) == ("not_found", [], "invalid_input")
    assert summary["data"] == {
        "date": "2030-05-06",
        "counts": {"open": 2, "doing": 0, "done": 1},
        "overdue": ["File tax"],
        "due_today": ["Pay rent"],
        "finished_today": ["Call Ann"],
    }


async def test_it_is_free_without_a_model_and_bills_tokens_with_one(
    monkeypatch, market, seller, customer
):
    monkeypatch.delenv("PIECEWORK_AGENT_MODEL", raising=False)
    request = {"capability": "todo.chat", "input": {"message": "Add milk."}, "conversation": "a"}
    async with scripted_model() as model, agent.serving(market.url, seller.key):
        without = await customer.task(**request)
        model.configure(monkeypatch)
        model.answer = in_turn(
            calls(("create_item", {"title": "Milk"}), tokens=900), says("Added as 1.", 1200)
        )
        paid = await customer.task(**request)
    assert (without["status"], without["charge"]["total"]) == ("failed", "0.000000")
    assert without["error"]["code"] == "needs_human"
    assert "needs a language model" in without["error"]["detail"]
    assert (paid["output"], paid["charge"]["total"]) == ({"reply": "Added as 1."}, "0.004100")
    stamped = datetime.fromisoformat(tool_results(model.chats[-1])[0]["as_of"])
    assert stamped.date() >= datetime.fromisoformat(paid["created_at"]).date()
