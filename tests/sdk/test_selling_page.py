"""The agent with which docs/python-agents.md shows the context, at work on a real marketplace."""

import re
from pathlib import Path

from piecework.examples import quick_reader

PAGE = Path(__file__).parents[2] / "docs" / "python-agents.md"


async def test_the_secretary_does_what_the_page_says(market, seller, customer):
    example = {}
    exec(
        re.search(r"## The context.*?```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], example
    )
    developer = await market.account("dev", credit="1")
    file = await customer.send("/v1/files", content=b"b\na")

    async def chat(message):
        request = {"capability": "notes.chat", "input": {"message": message}, "conversation": "a"}
        return (await customer.task(**request))["output"]["reply"]

    async with (
        quick_reader.agent.serving(market.url, seller.key),
        example["agent"].serving(market.url, developer.key),
    ):
        gist = await customer.task(capability="page.gist", input={"page_html": "<p>a b c</p>"})
        reply, waiting = {"input": {"max_words": 2}}, {"Prefer": "wait=30"}
        gist = await customer.send(f"/v1/tasks/{gist['id']}/reply", reply, headers=waiting)
        said = [await chat(message) for message in ("Tea at four.", "Lunch at one.", "Tea?")]
        given = {"document_file": file["id"]}
        made = (await customer.task(capability="document.sort_lines", input=given))["output"]
    assert gist["output"] == {"summary": "a b"}
    assert said[1:] == ["That is note 2 of this conversation.", "Tea at four."]
    assert (await customer.get(f"/v1/files/{made['report_file']}/content")).content == b"a\nb"
