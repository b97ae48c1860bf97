"""Routes for the operator's site, its terms, the consent to them, and the first-run checklist."""

from base64 import b64decode

from litestar import Response, get, post, put
from litestar.params import FromPath

from piecework.server.api.listings import ICON_HEADERS
from piecework.server.http.openapi import PAGED, query, tagged
from piecework.server.http.request import ApiRequest, whole_number
from piecework_schemas import limits
from piecework_schemas.errors import NotFound
from piecework_schemas.pages import Page
from piecework_schemas.site import Consent, ConsentRequest, SetupChecklist, Site, SiteChange, Terms

_DIGEST = query("v", "It changes with the logo.")
_WHOSE = query("account", "Another account's name. For the operator.")


@get("/v1/site", public=True)
async def get_site(request: ApiRequest) -> Site:
    """Who runs this marketplace, how to reach them, and the terms in force."""
    return await request.market.site.read()


@put("/v1/site", takes=SiteChange)
async def change_site(request: ApiRequest) -> Site:
    """Sets the name, logo, contact, issuer, terms or privacy policy. For the operator."""
    request.caller.require_operator("manage")
    asked = await request.read(SiteChange, limits.SITE_BYTES)
    return await request.market.site.change(request.caller, asked)


@get("/v1/site/logo", public=True, keyed=False, reads=[_DIGEST], include_in_schema=False)
async def get_logo(request: ApiRequest) -> Response[bytes]:
    site = request.market.shared.site
    if not (site.logo_path or "").endswith(f"={request.query_params.get(_DIGEST.name)}"):
        # Another server may have drawn the page, just after a change.
        site = await request.market.site.read()
    if not site.logo:
        raise NotFound("This marketplace has no logo.")
    png = b64decode(site.logo.partition(",")[2])
    return Response(png, media_type="image/png", headers=ICON_HEADERS)


@get("/v1/site/terms/{version:str}", public=True)
async def get_terms(request: ApiRequest, version: FromPath[str]) -> Terms:
    """One version of the terms and the privacy policy. Every version is kept."""
    return await request.market.site.terms(whole_number("version", version, 0))


@get("/v1/site/checklist")
async def get_checklist(request: ApiRequest) -> SetupChecklist:
    """The steps to the first outside customer, and which of them are done. For the operator."""
    return SetupChecklist(await request.market.checklist.steps(request.caller))


@get("/v1/consents", reads=[_WHOSE, *PAGED])
async def list_consents(request: ApiRequest) -> Page[Consent]:
    """Lists the versions of the terms that the account has accepted, oldest first."""
    name = request.query_params.get(_WHOSE.name)
    return await request.market.site.consents_of(request.caller, name, request.page_request())


@post("/v1/consents", status_code=204, takes=ConsentRequest)
async def accept_terms(request: ApiRequest) -> None:
    """Accepts the terms in force for the account."""
    asked = await request.read(ConsentRequest)
    await request.market.site.accept(request.caller, asked.terms_version, "api")


ROUTES = tagged(
    "Site and terms",
    get_site,
    change_site,
    get_logo,
    get_terms,
    get_checklist,
    list_consents,
    accept_terms,
)
