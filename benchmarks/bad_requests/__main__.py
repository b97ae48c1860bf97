"""Sends odd requests to a marketplace of its own. Exits 1 on any fault."""

import argparse
import asyncio
import secrets
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.bad_requests.campaign import Campaign, Effort
from benchmarks.bad_requests.findings import Findings
from benchmarks.bad_requests.mock import mock_address
from piecework.server.embedded.services import embedded_services
from piecework.server.main import listen, serving, url_of
from piecework.server.settings import Settings


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bad_requests", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cases", type=int, default=20, help="generated for each operation")
    asked = parser.parse_args()
    with TemporaryDirectory() as home, embedded_services(Path(home), print) as services:
        settings = Settings(
            database_url=services.database_url,
            nats_url=services.nats_url,
            nats_account_seed=services.nats_account_seed,
            operator_key=secrets.token_hex(16),
            secret_key=secrets.token_hex(32),
            allow_private_endpoints=True,
            home=home,
            drain_seconds=1,
        )
        findings = asyncio.run(_run(settings, _effort(asked.cases), asked.seed))
    print(_summary(findings, asked.seed))
    sys.exit(bool(findings.faults))


def _effort(cases: int) -> Effort:
    return Effort(
        generated=cases,
        spoilt=cases,
        spoilt_bodies=5 * cases,
        spoilt_forms=max(1, cases // 2),
        most_pages=300,
        requests_per_stock=200,
    )


async def _run(settings: Settings, effort: Effort, seed: int) -> Findings:
    with listen("127.0.0.1", 0) as listener:
        async with mock_address() as mock, serving(settings, listener):
            campaign = Campaign(url_of(listener), settings.operator_key, mock, effort)
            return await asyncio.to_thread(campaign.run, seed)


def _summary(findings: Findings, seed: int) -> str:
    requests = sum(seen.total() for seen in findings.statuses.values())
    lines = (
        findings.report(),
        f"Refused every time: {', '.join(findings.never_obliged()) or 'none'}",
        f"Seed {seed}: {requests:,} requests to {len(findings.statuses)} operations, pages and "
        f"forms. Faults: {len(findings.faults)}.",
    )
    return "\n\n".join(filter(None, lines))


if __name__ == "__main__":
    main()
