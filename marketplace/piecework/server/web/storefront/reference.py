"""The API's reference, from the document that `/openapi.json` serves."""

from piecework.server.api.reference import document_of
from piecework.server.web.routing import page
from piecework.server.web.storefront.manual import Manual, manual_of
from piecework.server.web.views import View, show
from piecework.server.web.visits import Visit
from piecework_schemas.errors import NotFound, did_you_mean, quoted


@page("/reference", "anyone")
async def overview_page(visit: Visit) -> View:
    return await show(visit, "storefront/reference.html", manual=await _manual(visit))


@page("/reference/{slug:str}", "anyone")
async def subject_page(visit: Visit, slug: str) -> View:
    manual = await _manual(visit)
    if not (subject := manual.subjects.get(slug)):
        hint = did_you_mean(slug, manual.subjects)
        raise NotFound(f"The reference has no part called {quoted(slug)}.{hint}")
    return await show(visit, "storefront/subject.html", manual=manual, subject=subject)


@page("/reference/shapes/{name:str}", "anyone")
async def shape_page(visit: Visit, name: str) -> View:
    manual = await _manual(visit)
    if not (body := manual.shape(name)):
        raise NotFound(f"The API has no shape called {quoted(name)}.")
    return await show(visit, "storefront/shape.html", manual=manual, body=body)


async def _manual(visit: Visit) -> Manual:
    return manual_of(await document_of(visit.app))


ROUTES = (overview_page, subject_page, shape_page)
