"""A sample of `python -m benchmarks.round_trip`: what is ordered arrives, and all comes back."""

import httpx

from benchmarks.round_trip.web_apis import round_trips


async def test_a_sample_of_the_corpus_makes_the_round_trip(outside_files, market, seller):
    headers = {"Authorization": f"Bearer {seller.key}"}
    verdicts = []
    async with httpx.AsyncClient(base_url=market.url, headers=headers, trust_env=False) as http:
        for name in ("file-uploads.json", "parameter-styles.yaml", "pets-v2.yaml", "rides.json"):
            file = outside_files / "corpus" / "openapi" / name
            verdicts += await round_trips(http, file, seed=1, rounds=1)
    assert len(verdicts) == 37
    assert [each for each in verdicts if each.fault] == []
