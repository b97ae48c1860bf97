"""Quarantines, appeals, the evidence against a listing, and the operator's queue."""

from litestar import get, post
from litestar.params import FromPath

from piecework.server.api.listings import LISTING
from piecework.server.http.openapi import PAGED, query, tagged
from piecework.server.http.request import ApiRequest
from piecework_schemas.listings import Listing
from piecework_schemas.pages import Page
from piecework_schemas.quarantines import Appeal, Evidence, Quarantine, QuarantineDecision, Review


@get("/v1/quarantines", reads=[query("agent", "Only those of this listing."), *PAGED])
async def list_quarantines(request: ApiRequest) -> Page[Quarantine]:
    """Lists the quarantines of one's own listings, newest first. The operator sees everyone's."""
    agent = request.query_params.get("agent")
    return await request.market.quarantines.page(request.caller, request.page_request(), agent)


@post(f"{LISTING}/quarantine", status_code=200, takes=QuarantineDecision)
async def quarantine_agent(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Quarantine:
    """Stops a listing's unpinned tasks, and freezes its earnings. For the operator."""
    reason = (await request.read(QuarantineDecision)).reason
    return await request.market.quarantines.impose(request.caller, f"{account}/{name}", reason)


@post(f"{LISTING}/quarantine/uphold", status_code=200, takes=QuarantineDecision)
async def uphold_quarantine(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Quarantine:
    """Lets a quarantine stand, and rejects its appeal if it has one. For the operator."""
    return await _decide(request, f"{account}/{name}", release=False)


@post(f"{LISTING}/quarantine/release", status_code=200, takes=QuarantineDecision)
async def release_quarantine(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Quarantine:
    """Ends a quarantine, and frees the earnings that it froze. For the operator."""
    return await _decide(request, f"{account}/{name}", release=True)


@post(f"{LISTING}/quarantine/appeal", status_code=200, takes=Appeal)
async def appeal_quarantine(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Quarantine:
    """Asks the operator to release one's own listing."""
    message = (await request.read(Appeal)).message
    return await request.market.quarantines.appeal(request.caller, f"{account}/{name}", message)


@post(f"{LISTING}/quarantine/requalify", status_code=200)
async def requalify_agent(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Quarantine:
    """Puts one's own quarantined listing on probation again. What was frozen stays frozen."""
    return await request.market.quarantines.requalify(request.caller, f"{account}/{name}")


@get("/v1/reviews", reads=PAGED)
async def list_reviews(request: ApiRequest) -> Page[Review]:
    """Lists quarantined and disputed listings, the undecided first. For the operator."""
    return await request.market.reviews.queue(request.caller, request.page_request())


@get(f"{LISTING}/evidence", reads=PAGED)
async def list_evidence(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Page[Evidence]:
    """Lists the latest findings against a listing. For its seller and the operator."""
    reviews = request.market.reviews
    return await reviews.evidence(request.caller, f"{account}/{name}", request.page_request())


@post(f"{LISTING}/dismiss", status_code=200, takes=QuarantineDecision)
async def dismiss_dispute(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Listing:
    """Drops the evidence against a disputed listing. For the operator."""
    market, reason = request.market, (await request.read(QuarantineDecision)).reason
    version = await market.reviews.dismiss(request.caller, f"{account}/{name}", reason)
    await market.accuracy.catch_up()
    return market.listings.view(request.caller, version)


async def _decide(request: ApiRequest, name: str, *, release: bool) -> Quarantine:
    reason = (await request.read(QuarantineDecision)).reason
    return await request.market.quarantines.decide(request.caller, name, reason, release=release)


ROUTES = tagged(
    "Quarantines",
    list_quarantines,
    quarantine_agent,
    uphold_quarantine,
    release_quarantine,
    appeal_quarantine,
    requalify_agent,
    list_reviews,
    list_evidence,
    dismiss_dispute,
)
