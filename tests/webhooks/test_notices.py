from piecework_schemas import limits
from tests.harness import Party, capability, failure, ok
from tests.harness.webhooks import listen


async def test_endpoints_are_an_accounts_own_and_checked(deployment, customer, rival):
    listener = await listen(customer, events=["task.failed", "task.failed"])
    shown = {key: value for key, value in listener.webhook.items() if key != "secret"}
    assert (await customer.read("/v1/webhooks"))["items"] == [shown]
    assert shown["events"] == ["task.failed"]
    assert (await rival.read("/v1/webhooks"))["items"] == []
    assert (await rival.delete(listener.path)).status_code == 404
    assert (await rival.get(f"{listener.path}/deliveries")).status_code == 404

    url, buyer = listener.endpoint.url, await customer.new_key(scopes=["read", "buy"])
    guarded = customer.at(await deployment.start(allow_private_endpoints=False))
    for party, request, status, cause in (
        (customer, {"url": "nowhere"}, 400, "url: expected"),
        (customer, {"url": url, "events": []}, 400, "events"),
        (customer, {"url": url, "events": ["task.done"]}, 400, "task.done"),
        (customer, {"url": url, "events": ["undo.failed"]}, 403, "only the operator"),
        (buyer, {"url": url}, 403, "manage"),
        (guarded, {"url": url}, 400, "not public"),
    ):
        refused = await party.post("/v1/webhooks", request)
        assert refused.status_code == status
        assert cause in refused.json()["detail"]

    for _ in range(limits.WEBHOOKS_PER_ACCOUNT - 1):
        await listen(customer)
    assert (await customer.post("/v1/webhooks", {"url": url})).status_code == 413
    assert (await buyer.delete(listener.path)).status_code == 403
    assert (await customer.delete(listener.path)).status_code == 204
    await listen(customer)


async def test_a_customer_hears_how_each_task_ends(seller, rival, customer):
    everything, failures = await listen(customer), await listen(customer, events=["task.failed"])
    bystanders = [await listen(seller), await listen(rival)]
    agent = await seller.sell(ok(word_count=3))
    await rival.sell(failure(), id="text.summarize", outputs=["summary"])

    task = await customer.task()
    [notice] = await everything.notices(1)
    del task["output"], task["steps"][0]["output"]
    assert (notice["type"], notice["data"]) == ("task.completed", task)
    delivery = await everything.latest(status="delivered")
    assert (delivery["id"], delivery["http_status"]) == (everything.ids[0], 200)

    steps = [{"capability": "text.count_words"}, {"capability": "text.summarize"}]
    await customer.task(workflow=steps)
    await customer.task(capability="text.summarize")
    agent.answer = {"status": "input_required", "question": "Which\0 text?"}
    await customer.send(f"/v1/tasks/{(await customer.task())['id']}/cancel")

    heard = {notice["type"]: notice["data"] for notice in await everything.notices(5)}
    ends = ("completed", "partial", "failed", "input_required", "cancelled")
    assert heard.keys() == {f"task.{end}" for end in ends}
    assert heard["task.input_required"]["questions"][0]["text"].startswith("Which")
    assert not any("output" in step for step in heard["task.partial"]["steps"])
    assert [notice["type"] for notice in await failures.notices(1)] == ["task.failed"]
    assert len(await failures.deliveries()) == 1
    assert [await each.deliveries() for each in bystanders] == [[], []]


async def test_a_seller_is_handed_the_step_that_needs_a_human(seller, customer):
    listener = await listen(seller)
    agent = await seller.sell(failure("needs_human", "They want a refund."))
    task = await customer.task(input={"text": "a\0b", "page_title": "Not for this step"})
    await listener.notices(1)
    await customer.task(input={"text": "long " * 10_000})

    small, large = await listener.notices(2)
    assert small["type"] == "step.needs_human"
    assert small["data"] == {
        "task_id": task["id"],
        "trace_id": task["trace_id"],
        "step_id": agent.calls[0]["step_id"],
        "capability": "text.count_words",
        "agent": "acme/agent",
        "message": "They want a refund.",
        "input": {"text": "a\0b"},
    }
    assert large["data"]["input"] is None


async def test_the_operator_hears_of_a_failed_undo(market, seller, customer):
    listener = await listen(market.operator, events=["undo.failed"])
    undo = capability("room.release")
    await seller.sell(failure(), undo, id="room.book", effects=["booked"], undo=undo["id"])
    task = await customer.task(capability="room.book")

    [notice] = await listener.notices(1)
    assert notice["type"] == "undo.failed"
    assert (notice["data"]["step_id"], notice["data"]["agent"]) == (
        task["steps"][0]["id"],
        "acme/agent",
    )


async def test_a_webhook_ends_with_its_key_unless_that_is_rotated(deployment, market, customer):
    stolen, rotated = await customer.new_key(), await customer.new_key()
    child, successor = await stolen.new_key(), await rotated.new_key()
    *_, kept = [await listen(key) for key in (stolen, child, rotated)]
    await listen(market.operator)
    await successor.delete(f"/v1/keys/{rotated.key_id}")

    # The thief revokes the key first, as if to rotate it.
    for party in (child, customer):
        assert (await party.delete(f"/v1/keys/{stolen.key_id}")).is_success

    assert (await child.get("/v1/key")).status_code == 401
    assert [each["id"] for each in (await customer.read("/v1/webhooks"))["items"]] == [
        kept.webhook["id"]
    ]
    replaced = await deployment.start(operator_key=(key := "the-key-that-replaces-the-first-one"))
    assert (await Party(replaced, "operator", key).read("/v1/webhooks"))["items"] == []
