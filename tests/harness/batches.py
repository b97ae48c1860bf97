"""Batches, as a customer orders them over HTTP."""

from tests.harness import ok


def count_words(call):
    return ok(word_count=len(call["input"]["text"].split()))


def texts(count):
    """The Nth row has N words, up to nine."""
    return [{"text": "w " * (number % 9) + f"n{number}"} for number in range(count)]


async def begin(party, rows=None, **request):
    if not request.keys() & {"capability", "want", "workflow"}:
        request["capability"] = "text.count_words"
    if isinstance(rows, bytes):
        request["file"] = (await party.send("/v1/files", content=rows))["id"]
    else:
        request["rows"] = rows
    return await party.post("/v1/batches", {"trials": False, **request})


async def at_rest(party, batch):
    return await party.read(f"/v1/batches/{batch['id']}", headers={"Prefer": "wait=15"})


async def run(party, rows, **request):
    response = await begin(party, rows, **request)
    assert response.status_code == 201, response.text
    return await at_rest(party, response.json())


async def resume(party, batch, **request):
    return await at_rest(party, await party.send(f"/v1/batches/{batch['id']}/resume", request))


async def rows_of(party, batch):
    return (await party.read(f"/v1/batches/{batch['id']}/rows?limit=500"))["items"]
