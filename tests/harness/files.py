"""Files as customers and agents reach them."""

from datetime import timedelta

from piecework.server.clock import Clock
from tests.harness.markets import Party


class LaterClock(Clock):
    """A clock that a test puts forward."""

    ahead = timedelta()

    def now(self):
        return super().now() + self.ahead


def granted(market, call):
    """An agent, as far as the grant in its assignment takes it."""
    return Party(market, None, call["grant"])


async def try_upload(party, content, name="notes.txt", media_type="text/plain"):
    headers = {"Content-Type": media_type}
    return await party.post("/v1/files", content=content, params={"name": name}, headers=headers)


async def upload(party, content, **options):
    response = await try_upload(party, content, **options)
    assert response.status_code == 201, response.text
    return response.json()["id"]


async def download(party, file_id):
    """The content, or the status of the refusal."""
    response = await party.get(f"/v1/files/{file_id}/content")
    return response.content if response.is_success else response.status_code


async def listed(party):
    return [file["id"] for file in (await party.read("/v1/files"))["items"]]


def on_disk(home):
    return {path.name for path in home.glob("files/*/*")}
