"""The way from a key to the web app."""

from litestar import get, post, put

from piecework.server.api.calls import Call
from piecework.server.api.reference import tagged
from piecework_schemas.signin import SignInLink, SignInLinkRequest, SignUp


@post("/v1/sign-in-links", takes=SignInLinkRequest)
async def create_sign_in_link(request: Call) -> SignInLink:
    """Makes a one-time link to the web app. It is how the operator resets a password."""
    asked = await request.read(SignInLinkRequest)
    reception = request.market.reception
    return await reception.link_for(request.caller, asked.account, str(request.base_url))


@get("/v1/sign-up")
async def get_sign_up(request: Call) -> SignUp:
    """Whether anyone may open an account in the web app."""
    return SignUp(await request.market.reception.is_sign_up_open())


@put("/v1/sign-up", takes=SignUp)
async def set_sign_up(request: Call) -> SignUp:
    """Opens or closes sign-up. For the operator."""
    asked = await request.read(SignUp)
    await request.market.reception.set_sign_up(request.caller, is_open=asked.open)
    return asked


ROUTES = tagged("Signing in", create_sign_in_link, get_sign_up, set_sign_up)
