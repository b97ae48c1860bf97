"""The ASGI application."""

from litestar import Litestar
from litestar.datastructures import State

from piecework.server.api.calls import Call
from piecework.server.api.gate import Gate, RateLimit
from piecework.server.api.problems import problem_for
from piecework.server.api.routes import (
    accounts,
    agents,
    fields,
    files,
    imports,
    memory,
    oversight,
    payouts,
    records,
    refunds,
    search,
    statements,
    status,
    subscriptions,
    tasks,
    topups,
    traces,
    webhooks,
)
from piecework.server.doors import routes as doors
from piecework.server.marketplace import Marketplace
from piecework_schemas.money import Money

_SUBJECTS = (
    status,
    accounts,
    fields,
    agents,
    search,
    records,
    oversight,
    tasks,
    traces,
    files,
    memory,
    webhooks,
    topups,
    payouts,
    subscriptions,
    refunds,
    statements,
    imports,
    doors,
)


def create_app(market: Marketplace) -> Litestar:
    return Litestar(
        [route for subject in _SUBJECTS for route in subject.ROUTES],
        state=State({"market": market}),
        request_class=Call,
        before_request=Gate(RateLimit(market.settings.rate_limit, market.clock)).admit,  # type: ignore[arg-type]
        exception_handlers={Exception: problem_for},
        type_encoders={Money: str},
        openapi_config=None,
        logging_config=None,
    )
