"""An OAuth app that speaks the protocol by hand."""

import secrets
from base64 import urlsafe_b64encode
from hashlib import sha256
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.harness.markets import Party

CALLBACK = "https://app.example/callback"


def answer_in(url):
    return dict(parse_qsl(urlsplit(url).query))


class App:
    def __init__(self, market, client_id, secret=None):
        self.market, self.client_id, self.secret = market, client_id, secret
        self.verifier = secrets.token_urlsafe(32)

    @classmethod
    async def register(cls, market, **metadata):
        given = {"client_name": "Notes", "redirect_uris": [CALLBACK]} | metadata
        client = await market.stranger.send("/oauth/register", given)
        return cls(market, client["client_id"], client.get("client_secret"))

    def link(self, **changes):
        """The authorization request. A change to None leaves a parameter out."""
        challenge = urlsafe_b64encode(sha256(self.verifier.encode()).digest()).rstrip(b"=")
        asked = {
            "response_type": "code",
            "client_id": self.client_id,
            "redirect_uri": CALLBACK,
            "state": "a b&c",
            "code_challenge": challenge,
            "code_challenge_method": "S256",
        } | changes
        return f"/oauth/authorize?{urlencode({k: v for k, v in asked.items() if v})}"

    async def ask(self, reader, typed=None, **changes):
        """Has the reader answer the consent page, and returns the URL that it is sent to."""
        assert await reader.open(self.link(**changes)) == 200, reader.text
        form = reader.fields("/oauth/authorize") | (typed or {})
        answer = await reader.http.post("/oauth/authorize", data=form, follow_redirects=False)
        assert answer.status_code == 303, answer.text
        return answer.headers["location"]

    async def post(self, path, **form):
        own = {"client_id": self.client_id, "client_secret": self.secret}
        return await self.market.http.post(path, data=own | form)

    async def exchange(self, code, **changes):
        form = {"code": code, "code_verifier": self.verifier, "redirect_uri": CALLBACK} | changes
        return await self.post("/oauth/token", grant_type="authorization_code", **form)

    async def refresh(self, tokens, **more):
        form = {"refresh_token": tokens["refresh_token"]} | more
        return await self.post("/oauth/token", grant_type="refresh_token", **form)

    async def connect(self, reader, typed=None, **changes):
        """The tokens of a new grant."""
        code = answer_in(await self.ask(reader, typed, **changes))["code"]
        return (await self.exchange(code)).raise_for_status().json()

    def holding(self, tokens, market=None):
        return Party(market or self.market, None, tokens["access_token"])
