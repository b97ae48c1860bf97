"""A seller's buttons for moving a listing's tasks between its versions, and for trying it."""

from piecework.server.catalog.versions import Version
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect_back
from piecework.server.web.routing import action
from piecework.server.web.selling.listings import LISTING, own_listing_name
from piecework_schemas.errors import Conflict
from piecework_schemas.listings import TrialRequest
from piecework_schemas.releases import CanaryRequest, RetireRequest, VersionChoice


@action(f"{LISTING}/rollback")
async def roll_back(request: WebRequest, name: str) -> View:
    listing, chosen = own_listing_name(request, name), request.posted.read(VersionChoice, "version")
    serving = await request.market.releases.roll_back(request.caller, listing, chosen.version)
    return _back(request, serving)


@action(f"{LISTING}/promote")
async def promote(request: WebRequest, name: str) -> View:
    listing, chosen = own_listing_name(request, name), request.posted.read(VersionChoice, "version")
    serving = await request.market.releases.promote(request.caller, listing, chosen.version)
    return _back(request, serving)


@action(f"{LISTING}/retire")
async def retire(request: WebRequest, name: str) -> View:
    listing, chosen = own_listing_name(request, name), request.posted.read(RetireRequest, "version")
    await request.market.releases.retire(request.caller, listing, chosen.version)
    return redirect_back(request, f"Version {chosen.version} is retired.")


@action(f"{LISTING}/canary")
async def set_canary(request: WebRequest, name: str) -> View:
    form, listing = request.posted, own_listing_name(request, name)
    percent = form.read(CanaryRequest, percent=form.whole_number("percent") or 0).percent
    await request.market.releases.set_canary(request.caller, listing, percent)
    share = f"{percent}% of the tasks until you promote it" if percent else "all tasks when ready"
    return redirect_back(request, f"A new version takes {share}.")


@action(f"{LISTING}/trial")
async def run_examples(request: WebRequest, name: str) -> View:
    listing = own_listing_name(request, name)
    trial = await request.market.trials.run(request.caller, listing, TrialRequest())
    if not trial.passed:
        raise Conflict("The examples still do not pass.")
    return redirect_back(request, "The examples pass.")


def _back(request: WebRequest, serving: Version) -> View:
    return redirect_back(request, f"Version {serving.manifest.version} is serving.")


ROUTES = (roll_back, promote, retire, set_canary, run_examples)
