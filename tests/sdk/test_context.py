"""A handler's questions, state, notes, files and undos, on a real marketplace."""

import asyncio

import pytest

from piecework import Agent, AgentError, Context, PieceworkError


def serving(seller, handler, **terms):
    agent = Agent("worker", version="1.0.0", description="Works.")
    terms = {"outputs": ["summary"], "description": "Works.", "price": "0.01"} | terms
    agent.capability("text.work", **terms)(handler)
    return agent.serving(seller.market.url, seller.key)


async def work(customer, text="a b", **request):
    return await customer.task(**{"capability": "text.work", "input": {"text": text}} | request)


def interview(text: str, context: Context):
    context.count_tool_call()
    try:
        while (sure := context.ask("Are you\tsure?").message) != "yes":
            pass
    except Exception:
        raise AgentError("caught", "A question is no error.") from None
    language = context.ask("Which language?", fields=["language"]).input["language"]
    return {"summary": f"{sure} {language}"}


async def interview_in_a_group(text: str, context: Context):
    async def asking():
        return interview(text, context)

    async with asyncio.TaskGroup() as group:
        asked = group.create_task(asking())
    return asked.result()


@pytest.mark.parametrize("handler", [interview, interview_in_a_group])
async def test_each_reply_runs_the_handler_again(seller, customer, handler):
    asked = []
    async with serving(seller, handler):
        task = await work(customer)
        for reply in ({"message": "no"}, {"message": "yes"}, {"input": {"language": "de"}}):
            asked += [(question["text"], question["fields"]) for question in task["questions"]]
            path = f"/v1/tasks/{task['id']}/reply"
            task = await customer.send(path, reply, headers={"Prefer": "wait=30"})
    assert asked == [("Are you sure?", [])] * 2 + [("Which language?", ["language"])]
    assert (task["output"], task["charge"]["total"]) == ({"summary": "yes de"}, "0.010000")
    assert task["steps"][0]["tool_calls"] == 4


async def test_a_conversation_keeps_the_state_of_verified_results(seller, customer):
    async def chat(text: str, context: Context):
        before = f"{context.conversation} {context.state}"
        if text in ("start", "clear"):
            context.state = [] if text == "start" else None
        elif text != "look":
            context.state.append(text)
        return {"summary": "" if text == "blank" else before}

    async with serving(seller, chat):
        said = [
            (await work(customer, text, conversation="one"))["output"].get("summary")
            for text in ("start", "tea", "blank", "look", "clear", "look")
        ]
        assert (await work(customer, "look"))["output"] == {"summary": "None None"}
    assert said == ["one None", "one []", None, "one ['tea']", "one ['tea']", "one None"]


async def test_notes_are_recalled_for_their_customer_alone(market, seller, customer):
    async def assist(text: str, context: Context):
        if not text.endswith("?"):
            context.remember(text)
        notes = [note.text for note in await context.recall(text) if note.kind == "decision"]
        return {"summary": " ".join(notes) or "nothing"}

    other = await market.account("bob", credit="1")
    async with serving(seller, assist, memory=True):
        await work(customer, "Invoices go to Hamburg.")
        answers = [(await work(each, "Invoices?"))["output"] for each in (customer, other)]
    assert answers == [{"summary": "Invoices go to Hamburg."}, {"summary": "nothing"}]


async def test_a_plain_def_reads_its_file_and_no_other_and_makes_one(seller, customer):
    async def uploaded(content):
        return (await customer.send("/v1/files?name=a.txt", content=content))["id"]

    given, private = await uploaded(b"quiet"), await uploaded(b"private")

    def shout(document_file: str, context: Context):
        with pytest.raises(PieceworkError, match=private):
            context.wait(context.download(private))
        name = context.wait(context.file(document_file)).name
        loud = context.wait(context.download(document_file)).upper()
        made = context.wait(context.upload(loud, name=f"löud & {name}", media_type="text/plain"))
        return {"report_file": made.id}

    async with serving(seller, shout, outputs=["report_file"]):
        task = await work(customer, input={"document_file": given})
    path = f"/v1/files/{task['output']['report_file']}"
    file = await customer.read(path)
    assert (file["name"], file["media_type"]) == ("löud & a.txt", "text/plain")
    assert (await customer.get(f"{path}/content")).content == b"QUIET"


async def test_what_a_capability_did_not_declare_is_refused_with_the_way_out(seller, customer):
    async def overreach(text: str, context: Context):
        with pytest.raises(PieceworkError, match="memory=True"):
            context.remember("A note.")
        with pytest.raises(PieceworkError, match="memory=True"):
            await context.recall("A note.")
        with pytest.raises(PieceworkError, match="no file among its outputs"):
            await context.upload(b"content")
        with pytest.raises(PieceworkError, match="use await"):
            context.wait(context.call("text.work", {}))
        with pytest.raises(PieceworkError, match="question"):
            context.ask("")
        return {"summary": "refused"}

    async with serving(seller, overreach):
        assert (await work(customer))["output"] == {"summary": "refused"}


async def test_an_undo_knows_the_step_that_it_reverses(seller, customer):
    agent, booked, released = Agent("desk", version="1.0.0", description="Books."), [], []
    terms = {"outputs": ["summary"], "description": "Works.", "price": "0.01"}

    @agent.capability("room.book", effects=["room_booked"], undo="room.release", **terms)
    async def book(text: str, context: Context):
        booked.append((context.step_id, context.undoes))
        raise AgentError("broken", "It broke half-way.")

    @agent.capability("room.release", **terms)
    async def release(text: str, context: Context):
        released.append(context.undoes)
        return {"summary": "released"}

    async with agent.serving(seller.market.url, seller.key):
        step = (await work(customer, capability="room.book"))["steps"][0]
    assert (booked, released) == ([(step["id"], None)], [step["id"]])


async def test_a_meters_units_are_billed_and_outlast_a_question(seller, customer):
    async def read(text: str, context: Context):
        left = [context.units_left("pages"), context.units_left("tokens")]
        context.count_units("pages", 4)
        context.ask("Go on?")
        for meter, units in (("tokens", 1), ("pages", -1), ("pages", 0.5)):
            with pytest.raises(PieceworkError):
                context.count_units(meter, units)
        return {"summary": f"{left} {context.units_left('pages')}"}

    price = {"base": "0.01", "meters": {"pages": {"price": "0.002", "cap": 10}}}
    async with serving(seller, read, price=price):
        path = f"/v1/tasks/{(await work(customer))['id']}/reply"
        task = await customer.send(path, {"message": "Yes."}, headers={"Prefer": "wait=30"})
    assert (task["output"], task["charge"]["total"]) == ({"summary": "[6, None] 2"}, "0.026000")
