"""What every list does with its query string."""

from tests.harness import ok, problem

LISTS = ("tasks", "keys", "agents", "fields", "capabilities", "agents/acme/agent/versions")


async def test_a_strange_cursor_or_parameter_is_refused(seller):
    await seller.sell(ok(word_count=3))
    for name in LISTS:
        for query, words in [
            ("cursor=garbage", "the `next` of the page before"),
            ("colour=red", '"colour" is not a known query parameter'),
            ("limti=", 'Did you mean "limit"?'),
        ]:
            response = await seller.get(f"/v1/{name}?{query}")
            assert problem(response) == (400, "invalid_request"), (name, query)
            assert words in response.json()["detail"]
    assert "takes none" in (await seller.get("/v1/balance?limit=1")).json()["detail"]


async def test_a_cursor_counts_only_while_it_is_whole(seller):
    first, second = (await seller.read("/v1/fields?limit=2"))["items"]
    page = await seller.read("/v1/fields?limit=1")
    after = await seller.read(f"/v1/fields?limit=1&cursor={page['next']}")
    assert (page["items"], after["items"]) == ([first], [second])
    assert (await seller.get(f"/v1/fields?cursor={page['next'][:-1]}")).status_code == 400
