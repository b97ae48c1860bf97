"""Records the present stored format in the next folder of `formats/`. It is no test.

Run it once for a release whose format differs from the last: pytest tests/release/record_format.py
"""

import asyncio
import json
from datetime import UTC, datetime

import pytest

from tests.harness.clocks import SetClock
from tests.harness.mail import mail_server
from tests.harness.models import scripted_model
from tests.harness.stripe import fake_stripe
from tests.release.history import (
    CASES,
    COMPARISONS,
    SETTINGS,
    History,
    beginning_before,
    patient_agent,
)
from tests.release.test_formats import FORMATS, command, rows_in

KINDS_OF_ENTRY = """
    credit fee cut compensation refund_fee refund_cut payout payout_returned
    topup topup_refund topup_refund_failed dispute dispute_won stripe_fee stripe_fee_returned
    subscription_fee subscription_cut subscription_refund_fee subscription_refund_cut
    debit checker_fee checker_cost forfeit
"""
#: What each party reads: paths, and below each item of a list, further paths.
READINGS = {
    "alice": {
        "/v1/account": [],
        "/v1/balance": [],
        "/v1/keys": [],
        "/v1/tasks": ["/v1/tasks/{id}", "/v1/tasks/{id}/receipt", "/v1/tasks/{id}/routing"],
        "/v1/entries": [],
        "/v1/statements": ["/v1/statements/{book}/{month}"],
        "/v1/topups": ["/v1/topups/{id}/refunds"],
        "/v1/subscriptions": [],
        "/v1/contests": [],
        "/v1/files": [],
        "/v1/memory/notes": [],
        "/v1/memory/conversations": [],
        "/v1/webhooks": [],
    },
    "acme": {
        "/v1/balance": [],
        "/v1/payouts": ["/v1/payouts/{id}/items"],
        "/v1/imports": [],
        "/v1/proposals": [],
        "/v1/agents/acme/agent/versions": [],
        "/v1/agents/acme/agent/plans": [],
        "/v1/fields/boot_size/history": [],
    },
    "rival": {"/v1/balance": [], "/v1/payouts": [], "/v1/attempts": []},
    "carol": {
        "/v1/account": [],
        "/v1/account/billing": [],
        "/v1/account/auto-topup": [],
        "/v1/balance": [],
        "/v1/members": [],
        "/v1/consents": [],
        "/v1/keys": [],
        "/v1/tasks": ["/v1/tasks/{id}", "/v1/tasks/{id}/request", "/v1/tasks/{id}/routing"],
        "/v1/entries": [],
        "/v1/topups": ["/v1/topups/{id}/receipt"],
        "/v1/budgets": [],
        "/v1/usage/labels?key=user": [],
        "/v1/schedules": ["/v1/schedules/{id}/runs"],
        "/v1/batches": ["/v1/batches/{id}/rows"],
        CASES: [],
        COMPARISONS: [],
    },
    "north": {
        "/v1/balance": [],
        "/v1/attempts": ["/v1/attempts/{id}/log"],
        "/v1/agents/north/weather": [],
        "/v1/agents/north/weather/versions": [],
        "/v1/agents/north/weather/examples": [],
        "/v1/agents/north/draft/versions": [],
    },
    "operator": {
        "/v1/accounts": [],
        "/v1/decisions": [],
        "/v1/failed-undos": [],
        "/v1/settings": [],
        "/v1/site": [],
        "/v1/site/terms/1": [],
        "/v1/quarantines": [],
        "/v1/bulk-refunds": [],
        CASES: [],
        "/v1/audit": [],
        "/v1/audit?from_seal=true": [],
    },
}
#: The tables that stay empty. Every other must have a row.
EMPTY = {
    # A server that has stopped holds no lease.
    "leases",
    # These are queues that a running server empties within a second.
    *("new_evidence", "owed_refunds"),
    # A restore fills these afresh.
    *("recovery", "unconfirmed_accounts"),
}


@pytest.mark.timeout(600)
async def test_record(deployment, sql, outside_files, tmp_path):
    folder = FORMATS / str(len(list(FORMATS.glob("*"))) + 1)
    clock = SetClock(beginning_before(today := datetime.now(UTC)))
    async with (
        fake_stripe(outside_files) as stripe,
        scripted_model() as model,
        mail_server() as mailbox,
    ):
        stripe.clock = clock
        outside = stripe.settings | mailbox.settings | model.settings(embedding_model="scripted")
        market = await deployment.start(clock, **outside, **SETTINGS)
        await (history := History(market, clock, stripe, mailbox)).live(today)
        parties = {name: getattr(history, name) for name in READINGS}
        agent = patient_agent(is_free := asyncio.Event())
        async with agent.serving(market.url, history.acme.key):
            try:
                unfinished = await history.leave_unfinished()
                answers = {name: await _read(party) for name, party in parties.items()}
                await market.stop()
            finally:
                is_free.set()
    rows = await rows_in(sql)
    assert {table for table, count in rows.items() if not count} == EMPTY
    kinds = await sql.fetch("SELECT DISTINCT kind FROM all_entries")
    assert sorted(row["kind"] for row in kinds) == sorted(KINDS_OF_ENTRY.split())
    folder.mkdir(parents=True)
    await command(f"backup {folder}/backup.zip --home {tmp_path}", deployment.database_url)
    told = {
        "now": clock.now().isoformat(),
        "keys": {name: party.key for name, party in parties.items()},
        "file": history.file,
        "unfinished": unfinished,
        "kept": history.kept,
        "rows": {table: count for table, count in rows.items() if table not in EMPTY},
        "answers": answers,
    }
    (folder / "told.json").write_text(json.dumps(told, indent=1) + "\n")


async def _read(party):
    answers = {}
    for path, below in READINGS[party.name].items():
        answers[path] = await party.read(path)
        for each in below:
            for inner in (each.format(**item) for item in answers[path]["items"]):
                answers[inner] = await party.read(inner)
    for key in answers.get("/v1/keys", {}).get("items", ()):
        # Reading uses this key, and so moves its last use.
        if key["name"] == "first key":
            del key["last_used_at"]
    return answers
