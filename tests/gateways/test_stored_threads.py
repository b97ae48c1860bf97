"""A2A tasks that were stored with their listing and context only in the idempotency key."""

from a2a.types import GetTaskRequest, ListTasksRequest

from tests.db.revisions import set_up_at
from tests.gateways.test_a2a import TEXT, task_for
from tests.harness.gateways import a2a_client, count_words, spent


async def test_the_migration_finds_each_tasks_thread(deployment, market, seller, customer, sql):
    await seller.sell(count_words)
    async with a2a_client(customer) as client:
        named = await task_for(client, TEXT, messageId="first", contextId="100% caf\xe9_1")
        unnamed = await task_for(client, TEXT)
        await customer.post(
            "/v1/tasks",
            {"capability": "text.count_words", "input": {"text": "a"}},
            headers={"Idempotency-Key": "a2a", "Prefer": "wait=30"},
        )
    await market.stop()
    current = await sql.fetchval("TABLE alembic_version")
    # The migration gets the tasks as the table that they were, and its result is copied back.
    await sql.execute("""
        ALTER VIEW tasks RENAME TO present_tasks;
        ALTER INDEX tasks_by_a2a_listing RENAME TO present_index;
        CREATE TABLE tasks AS SELECT id, account_id, idempotency_key FROM present_tasks
    """)
    await sql.execute("UPDATE alembic_version SET version_num = '0027'")

    await set_up_at(deployment.database_url, "0028")
    await sql.execute("""
        UPDATE present_tasks SET a2a_listing = tasks.a2a_listing, a2a_context = tasks.a2a_context
        FROM tasks WHERE tasks.id = present_tasks.id;
        DROP TABLE tasks;
        ALTER VIEW present_tasks RENAME TO tasks;
        ALTER INDEX present_index RENAME TO tasks_by_a2a_listing
    """)
    await sql.execute("UPDATE alembic_version SET version_num = $1", current)

    customer = customer.at(await deployment.start())
    async with a2a_client(customer) as client:
        found = await client.get_task(GetTaskRequest(id=unnamed["id"]))
        every = await client.list_tasks(ListTasksRequest())
        one = await client.list_tasks(ListTasksRequest(context_id=named["contextId"]))
        assert await task_for(client, TEXT, messageId="first", contextId="100% caf\xe9_1") == named

    assert found.context_id == unnamed["contextId"]
    assert {task.id for task in every.tasks} == {named["id"], unnamed["id"]}
    assert [task.id for task in one.tasks] == [named["id"]]
    assert await sql.fetchval("SELECT count(*) FROM tasks WHERE a2a_listing IS NULL") == 1
    assert await spent(customer) == 0.30
