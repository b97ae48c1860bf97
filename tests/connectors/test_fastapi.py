"""A real FastAPI server is imported and bought from: both directions, and whose fault is whose."""

from datetime import date, datetime
from typing import Annotated, Literal

import pytest
from fastapi import Cookie, FastAPI, Form, Header, HTTPException, Query, Response, UploadFile
from fastapi.responses import JSONResponse, PlainTextResponse
from pydantic import BaseModel, Field

from tests.harness.files import download, upload
from tests.harness.protocols import SECRET_KEY, hosted, imported

PNG = b"\x89PNG\r\n\x1a\n\xff"


class Change(BaseModel):
    id: int = 0
    owner: str | None
    due: date | None = date(2030, 1, 1)
    text: str | None = "unchanged"
    tags: list[str] = ["old"]
    done: bool = True


class Line(BaseModel):
    count: int
    note: str = ""


class Report(BaseModel):
    made: datetime
    state: Literal["open", "closed"]
    lines: list[Line]
    remark: str = ""
    share: float = Field(0, le=1)


def shop():
    app = FastAPI(title="Shop")
    app.state.report = {}

    @app.patch("/items/{id}")
    def change(id: str, change: Change):
        return {"in_path": id, "in_body": change.model_dump(mode="json", exclude_unset=True)}

    @app.get("/find/{name:path}")
    def find(
        name: str,
        sizes: Annotated[list[int], Query()],
        x_mood: Annotated[str, Header()],
        visit: Annotated[str, Cookie()],
    ):
        return [name, sizes, x_mood, visit]

    @app.post("/scans", status_code=201)
    async def scan(pages: list[UploadFile], words: Annotated[list[str], Form()], out: Response):
        out.headers["Location"] = f"{app.state.url}/scans/7"
        return [[(await each.read()).decode() for each in pages], words]

    @app.get("/chart", responses={200: {"content": {"image/png": {}}}})
    def chart():
        return Response(PNG, media_type="image/png")

    @app.get("/surprise")
    def surprise(kind: str):
        return Response(PNG, media_type=kind) if "/" in kind else PlainTextResponse("Plain.")

    @app.get("/report")
    def report() -> Report:
        return JSONResponse(app.state.report)

    @app.get("/time")
    def time(zone: Annotated[str, Query(alias="timeZone")], hour: Annotated[int, Query()] = 0):
        if zone == "UTC":
            raise HTTPException(400, "API key not valid: sk-ab…yz")
        if zone != "Europe/Oslo":
            raise HTTPException(422, [{"loc": ["query", "timeZone"], "msg": "Unknown zone"}])
        return hour

    return app


@pytest.fixture
async def market(deployment):
    return await deployment.start(secret_key=SECRET_KEY)


@pytest.fixture
async def app(seller):
    async with hosted(app := shop()) as site:
        app.state.url = site.url
        await imported(seller, "openapi", f"{site.url}/openapi.json", include=["*"])
        yield app


@pytest.fixture
def order(app, customer):
    return lambda operation, **input: customer.task(
        capability=f"acme.shop.{operation}", input=input
    )


async def answer_of(ordering):
    task = await ordering
    assert (task["status"], task["charge"]["total"]) == ("completed", "0.100000"), task["error"]
    return task["output"]


async def test_what_arrives_is_what_was_ordered(order, customer):
    blanks = {"owner": None, "due": None, "text": None, "tags": [], "done": False}
    changed = await answer_of(order("change", id="a b?", body_id=2**63 + 1, **blanks))
    assert changed["response_body"] == {"in_path": "a b?", "in_body": {"id": 2**63 + 1} | blanks}

    step = {"capability": "acme.shop.change", "input": {"id": "1", "owner": None, "text": None}}
    in_a_workflow = await answer_of(customer.task(workflow=[step], input={}))
    assert in_a_workflow["response_body"]["in_body"] == {"owner": None, "text": None}

    found = await answer_of(order("find", name="a/é#", sizes=[0, 2], x_mood="so so", visit="YQ/=="))
    assert found["response_body"] == ["a/é#", [0, 2], "so so", "YQ/=="]

    pages = [await upload(customer, text) for text in (b"one", b"two")]
    assert await answer_of(order("scan", pages=pages, words=["a,b", "c"])) == {
        "http_status": 201,
        "response_body": [["one", "two"], ["a,b", "c"]],
        "location_header": "/scans/7",
    }


async def test_an_answer_is_delivered_as_what_came(order, customer):
    for ordering in (order("chart"), order("surprise", kind="image/png")):
        assert await download(customer, (await answer_of(ordering))["result_file"]) == PNG
    assert (await answer_of(order("surprise", kind="text")))["response_body"] == "Plain."


async def test_a_near_miss_is_delivered_and_nonsense_is_free(app, order):
    lines = [{"count": 1.0, "note": None}, {"count": "2"}]
    plain = {"made": "2026-03-04 05:06:07", "state": "archived", "lines": lines, "remark": ""}
    app.state.report = plain | {"next": "b"}
    assert await answer_of(order("report")) == plain | {
        "lines": [{"count": 1, "note": None}, {"count": 2}],
        "other_results": {"next": "b"},
    }
    app.state.report = plain | {"lines": None}
    assert (await answer_of(order("report")))["lines"] == []

    for nonsense in ({"made": "soon"}, {"lines": [{"count": "many"}]}, {"share": 7}):
        app.state.report = plain | nonsense
        task = await order("report")
        assert (task["error"]["code"], task["charge"]["total"]) == (
            "verification_failed",
            "0.000000",
        )


async def test_each_failure_is_laid_at_the_right_party(order, customer):
    before = await customer.balance()
    for _ in range(6):
        error = (await order("time", timezone="Mars/X"))["error"]
        assert error["code"] == "invalid_input"
    assert 'query.timeZone: Unknown zone ("timeZone" is the input "timezone".)' in error["detail"]
    assert await customer.balance() == before
    assert (await answer_of(order("time", timezone="Europe/Oslo")))["response_body"] == 0

    error = (await order("time", timezone="UTC"))["error"]
    assert error["code"] == "agent_failed"
    assert "renew its credential" in error["detail"]
    assert "sk-ab" not in error["detail"]
