"""A batch in the web app."""

from tests.harness.batches import at_rest, count_words


async def test_a_file_is_estimated_run_and_downloaded(market, seller, customer, read):
    await seller.sell(count_words)
    reader = await read(market, customer)
    await reader.open("/batches?capability=text.count_words")

    await reader.submit("/batches", {"file": ("bad.csv", b"text,id\n,1\na,2\n")})
    assert "row 2:" in reader.text
    file = ("<b>.csv", b"Review;id\n<i>a</i> b;1\nc;2\n")
    await reader.submit("/batches", {"file": file}, columns="Review=text")
    assert "0 of 2" in reader.text
    here = reader.path
    assert reader.fields(f"{here}/resume")["max_price"] == "0.2"

    await reader.submit(f"{here}/resume")
    await at_rest(customer, {"id": here.rpartition("/")[2]})
    await reader.open(here)
    assert all(text in reader.text for text in ("2 of 2", "<i>a</i> b", "word_count: 2"))
    assert "3,c,'2,1,completed" in (await reader.http.get(f"{here}/results?format=csv")).text

    await reader.open("/batches")
    assert "<b>.csv" in reader.text
    await reader.open(here)
    await reader.submit(f"{here}/erase")
    assert "<b>.csv" not in reader.text
