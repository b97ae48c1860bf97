"""Markers are planted as secrets and payloads, errors are forced, and the log holds none."""

import asyncio
import io
import json
import logging
import sys

import pytest

from piecework.server.jobs import BackgroundJobs
from piecework.server.settings import Settings
from piecework.server.telemetry.logs import LogWriter
from tests.harness import OPERATOR_KEY, eventually, failure, ok
from tests.harness.models import MODEL_KEY, error, scripted_model

MARKER = "mark" + "er7f3a"
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
SETTINGS = {
    "database_url": f"postgresql://piecework:{MARKER}%2Fdatabase@db/piecework",
    "nats_url": "nats://bus",
    "operator_key": OPERATOR_KEY,
    "stripe_webhook_secrets": f"{MARKER}-first, {MARKER}-second",
    "home": "unused",
}


@pytest.fixture
def listen(caplog):
    """Gives the stream that a server's log writer fills, with every library at its loudest."""
    writers = []

    def with_settings(settings):
        caplog.set_level(logging.DEBUG)
        writers.append(writer := LogWriter(settings))
        writer.setStream(stream := io.StringIO())
        logging.root.addHandler(writer)
        return stream

    yield with_settings
    for writer in writers:
        logging.root.removeHandler(writer)


def events(stream):
    return [json.loads(line) for line in stream.getvalue().splitlines()]


async def refuse_rows(sql, table, when="true"):
    """PostgreSQL then quotes the row: in its message, and in its DETAIL."""
    await sql.execute(f"""
        CREATE OR REPLACE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN RAISE check_violation USING MESSAGE = NEW::text, DETAIL = NEW::text; END $$;
        CREATE TRIGGER refuse BEFORE INSERT ON {table}
        FOR EACH ROW WHEN ({when}) EXECUTE FUNCTION refuse()
    """)


async def test_faults_are_logged_with_ids_and_without_what_passed_through(
    deployment, sql, listen, caplog
):
    deployment.is_sabotaged = True
    async with scripted_model() as model:
        stream = listen(deployment.settings(log_level="debug", **model.settings(model="m")))
        model.answer = lambda _: error(401, f"Bad key {MODEL_KEY} for {MARKER}")
        market = await deployment.start(**model.settings(model="m"), judge_outage="deliver")
        seller, customer = await market.account("acme"), await market.account("alice", "1.00")
        agent = await seller.sell(failure(MARKER, MARKER))
        await customer.task(input={"text": MARKER})
        agent.answer = ok(word_count=3)
        unjudged = await customer.task(input={"text": MARKER})
        await refuse_rows(sql, "fields")
        field = {"name": "odd", "description": MARKER, "schema": {"type": "string"}}
        headers = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01", "x-request-id": "ab" * 16}
        assert (await seller.post("/v1/fields", field, headers=headers)).status_code == 500
        await refuse_rows(sql, "payloads", when="NEW.output IS NOT NULL")
        await customer.task(wait=0, input={"text": MARKER})
        await eventually(lambda: "A background job failed" in stream.getvalue())
        await sql.execute("DROP FUNCTION refuse CASCADE")
        await market.http.get(f"/sign-in/{MARKER}?next=/{MARKER}")
        await market.stop()

    assert MARKER in caplog.text
    assert MARKER.encode().hex() in caplog.text
    for secret in (MARKER, MARKER.encode().hex(), MODEL_KEY, OPERATOR_KEY, seller.key):
        assert secret not in stream.getvalue()
    by_message = {event["message"].partition(".")[0]: event for event in events(stream)}
    failed = by_message["A request failed"]
    assert (failed["level"], failed["route"]) == ("error", "POST /v1/fields")
    assert (failed["request"], failed["trace"]) == ("ab" * 16, TRACE)
    assert failed["process"] == market.inner.process_id
    assert "asyncpg.exceptions.CheckViolationError: 23514" in failed["traceback"]
    assert any("piecework.server.dictionary" in line for line in failed["traceback"])
    outage = by_message["Results are not being judged"]
    assert outage["task"] == unjudged["id"]
    assert outage["account"] != failed["account"]
    assert "It answered 401" in outage["message"]


async def test_a_chore_logs_each_new_cause_once(deployment, sql, listen):
    deployment.is_sabotaged = True
    stream, background = listen(Settings(**SETTINGS)), BackgroundJobs()
    outages = [ConnectionError(), ConnectionError()]

    async def chore():
        if outages:
            raise outages.pop()
        await sql.execute("TABLE lost_table")

    background.every(0.001, chore, name="chore")
    await eventually(lambda: sum(background.failures.values()) > 4)
    await background.close()

    outage, fault = events(stream)
    assert "waits for the database" in outage["message"]
    assert 'relation "lost_table" does not exist' in fault["traceback"][0]


async def test_a_chore_says_when_it_works_again(listen):
    stream, background = listen(Settings(**SETTINGS)), BackgroundJobs()
    outages = [ConnectionError()]

    async def chore():
        if outages:
            raise outages.pop()

    background.every(0.001, chore, name="chore")
    await eventually(lambda: "works again" in stream.getvalue())
    await background.close()

    assert [event["level"] for event in events(stream)] == ["warning", "info"]


async def test_the_operators_acts_get_a_line_and_a_paid_call_none(
    deployment, market, seller, customer, listen
):
    await seller.sell(ok(word_count=3), price="0")
    stream = listen(deployment.settings())

    await customer.task()
    await market.operator.task()
    await market.audit()
    await market.operator.post("/v1/accounts/nobody/credits", {"amount": "1", "reason": "None"})
    await market.operator.send("/v1/accounts/alice/credits", {"amount": "1", "reason": MARKER})

    [event] = events(stream)
    assert event["message"] == "The operator acted: POST /v1/accounts/alice/credits"
    assert event.keys() >= {"time", "process", "request", "account", "key"}


@pytest.mark.parametrize("log_format", ["json", "text"])
def test_no_text_forges_a_line_or_gives_a_secret_away(listen, log_format, monkeypatch):
    stream = listen(Settings(**SETTINGS, log_format=log_format))
    own = logging.getLogger("piecework.test")
    # Past pytest's own handlers, as its workers cannot report half of a surrogate pair.
    monkeypatch.setattr(own, "propagate", False)
    monkeypatch.setattr(own, "handlers", logging.root.handlers[-1:])
    for text in (
        'a\n{"level": "error"}\r\u2028\x85\x1b[2J\ud800',
        f"https://me:{MARKER}@host/path?token={MARKER}&a=b",
        f"Bearer {MARKER} pw_{MARKER} sk_live_{MARKER} whsec_{MARKER}",
        f"{MARKER}/database {MARKER}-second {OPERATOR_KEY}",
    ):
        own.warning("Given %s", text)
    own.warning("Met %r and %s", ValueError(MARKER), FileNotFoundError(2, MARKER, MARKER))
    for library in ("stripe", "openai", "mcp.server", "sqlalchemy.pool", "py.warnings"):
        logging.getLogger(library).warning(f"Saw {MARKER}")
    logging.getLogger("uvicorn.error").error("Cancel %s task(s) for %s", 3, MARKER)
    logging.getLogger("asyncio").error(f"Exception in callback send({MARKER})")

    written = stream.getvalue()
    assert len(written.splitlines()) == 12
    assert written.replace("\n", "").isprintable()
    assert MARKER not in written
    assert OPERATOR_KEY not in written
    assert "Met ValueError and FileNotFoundError: No such file or directory" in written
    assert "Cancel 3 task(s) for ..." in written


async def test_warnings_bad_records_and_a_crash_are_as_discreet():
    program = f"""
import logging, warnings
from piecework.server.settings import Settings
from piecework.server.telemetry.logs import start_logging
start_logging(Settings(**{SETTINGS}))
warnings.warn("{MARKER}")
logging.getLogger("piecework").warning("%d", "{MARKER}")
raise ExceptionGroup("{MARKER}", [KeyError("{MARKER}")]) from ValueError("{MARKER}")
"""
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", program, stderr=asyncio.subprocess.PIPE
    )
    written = (await process.communicate())[1].decode()

    assert MARKER not in written
    *_, crash = events(io.StringIO(written))
    kinds = [line for line in crash["traceback"] if not line.startswith(" ")]
    assert (process.returncode, kinds) == (1, ["ExceptionGroup", "KeyError", "ValueError"])
