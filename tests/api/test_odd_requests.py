"""A slice of `python -m benchmarks.bad_requests`."""

import asyncio

from benchmarks.bad_requests.campaign import Campaign, Effort
from benchmarks.bad_requests.mock import confined, mock_address
from tests.harness import OPERATOR_KEY, problem

SLICE = Effort(
    generated=0, spoilt=2, spoilt_bodies=6, spoilt_forms=1, most_pages=12, requests_per_stock=1_000
)


async def test_odd_requests_get_the_answers_that_the_document_promises(deployment):
    market = await deployment.start(secret_key="a-secret-key-that-is-for-tests-only")
    async with mock_address() as mock:
        findings = await asyncio.to_thread(Campaign(market.url, OPERATOR_KEY, mock, SLICE).run, 1)
    assert findings.report() == ""
    assert len(findings.never_obliged()) < len(findings.statuses) / 2


async def test_mcp_refuses_other_media_types_with_a_problem(customer):
    response = await customer.post("/mcp", content=b"{}", headers={"Content-Type": "text/plain"})
    assert problem(response) == (400, "invalid_request")


def test_no_address_but_the_mocks_is_sent():
    odd = {"url": "https://a.test", "b": [{"source_url": "a.test"}], "c": 'at "ftp://a.test/"'}
    assert confined(odd, "MOCK") == {
        "url": "MOCK",
        "b": [{"source_url": "no address"}],
        "c": 'at "MOCK"',
    }
