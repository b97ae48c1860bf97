"""Goals where no model is configured."""

from tests.harness import failure, ok

TEXT, PAGE = {"text": "Bees dance."}, {"page_html": "<p>Bees dance.</p>"}


async def quote(shop, goal, input=TEXT, **options):
    return await shop.customer.post("/v1/quotes", {"goal": goal, "input": input, **options})


async def steps_for(shop, goal, input=TEXT, **options):
    response = await quote(shop, goal, input, **options)
    assert response.is_success, response.text
    return [step["capability"] for step in response.json()["steps"]]


async def test_a_goal_is_matched_and_the_steps_between_are_derived(open_shop):
    shop = await open_shop()

    assert await steps_for(shop, "How many words are in this text?") == ["text.count_words"]
    assert await steps_for(shop, "Give me a summary") == ["text.summarize"]
    assert await steps_for(shop, "帮我统计这段文本的字数") == ["text.count_words"]
    assert await steps_for(shop, "What is this page's title?", PAGE) == ["page.extract"]
    task = await shop.customer.task(goal="Summarise this page", input=PAGE, max_price="1")

    assert [step["capability"] for step in task["steps"]] == ["page.extract", "text.summarize"]
    assert (task["output"]["summary"], task["charge"]["total"]) == ("Dances.", "0.200000")
    assert shop.digester.calls[0]["input"] == TEXT


async def test_a_goal_that_cannot_be_met_says_why(open_shop):
    shop = await open_shop()

    for goal in [
        "Book a flight to Paris",
        "Please do this for me with the",
        "I need a reliable service",
        "Sing this text aloud",
        "Fly me to another country tomorrow",
        "把这段文本唱成一首歌",
    ]:
        problem = (await quote(shop, goal)).json()
        assert "Nothing in the catalog matches" in problem.get("detail", ""), goal
    unfed = (await quote(shop, "Translate this")).json()
    assert unfed["code"] == "no_plan"
    assert '"text.translate", which needs the input "target_language"' in unfed["detail"]
    assert (await quote(shop, "Count words", deny=["acme/counter"])).json()["code"] == "no_plan"
    assert (await quote(shop, "Count words", {"text": 5})).json()["code"] == "invalid_input"
    assert (await quote(shop, "Count words", max_price="0.01")).json()["code"] == "price_above_cap"
    assert (await shop.customer.order(goal="Count words")).status_code == 400


async def test_no_effect_is_caused_to_feed_a_match(open_shop):
    shop = await open_shop()
    await shop.seller.sell(
        ok(target_language="fr"), id="trip.book", outputs=["target_language"], effects=["booked"]
    )

    assert (await quote(shop, "Translate this")).json()["code"] == "no_plan"


async def test_a_failed_match_is_replanned(open_shop):
    shop = await open_shop()
    shop.counter.answer = failure()
    await shop.seller.sell(ok(word_count=2), name="spare", id="prose.measure", price="0.05")

    task = await shop.customer.task(goal="Count the words", max_price="1")

    assert (task["status"], task["output"]) == ("completed", {"word_count": 2})
    assert [step["capability"] for step in task["steps"]] == ["text.count_words", "prose.measure"]
