"""A session's cookie is not sent in the clear once the browser has used HTTPS."""

import pytest


@pytest.mark.parametrize(
    ("headers", "is_secure"), [({}, False), ({"X-Forwarded-Proto": "https"}, True)]
)
async def test_a_cookie_is_secure_behind_a_proxy_that_is_not_configured(market, headers, is_secure):
    page = await market.http.get("/sign-in", headers=headers)
    assert ("; Secure" in page.headers["set-cookie"]) == is_secure
