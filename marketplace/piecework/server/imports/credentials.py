"""What a listing's owner does with its upstream credential."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from piecework.server.accounts.callers import Caller
from piecework.server.cache import Change
from piecework.server.imports.records import latest
from piecework_adapters.connectors.origins import origin_of
from piecework_schemas.errors import Conflict, InvalidRequest, NotFound, quoted
from piecework_schemas.imports import Baseline, Secret, StoredCredential
from piecework_schemas.manifests import Manifest
from piecework_schemas.runtimes import ForeignRuntime

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace


async def set_credential(
    market: "Marketplace", caller: Caller, listing: str, secret: Secret
) -> StoredCredential:
    """For the endpoint of the version that waits, or else of the one on sale."""
    manifest = await _own_manifest(market, caller, listing)
    if baseline := (await latest(market, listing))[1]:
        require_confirmed(market, listing, manifest, baseline)
        require_confirmed_on_sale(market, listing, manifest, baseline, baseline)
    async with market.cache.change() as change:
        await put_credential(market, change, listing, manifest, secret.credential)
    return _stored(market, listing, manifest)


async def credential(market: "Marketplace", caller: Caller, listing: str) -> StoredCredential:
    return _stored(market, listing, await _own_manifest(market, caller, listing))


async def remove_credential(market: "Marketplace", caller: Caller, listing: str) -> None:
    await _own_manifest(market, caller, listing)
    async with market.cache.change() as change:
        await market.vault.keep_only(change, listing)


async def put_credential(
    market: "Marketplace", change: Change, listing: str, manifest: Manifest, credential: str
) -> None:
    """The version on sale keeps its own, while one with another endpoint waits."""
    if not (url := endpoint_of(manifest)):
        raise InvalidRequest("Only a foreign agent that the marketplace calls takes a credential.")
    await market.vault.put(change, listing, url, credential, market.clock.now())
    await market.vault.keep_only(change, listing, url, endpoint_on_sale(market, listing))


def require_confirmed(
    market: "Marketplace", listing: str, manifest: Manifest, baseline: Baseline
) -> None:
    """A first credential must not give strangers anything that the publisher has not chosen."""
    if manifest.visibility == "private" or market.vault.origins(listing):
        return
    offered = {each.id for each in manifest.capabilities}
    if exposed := [name for name in baseline.unconfirmed if baseline.ids[name] in offered]:
        raise Conflict(
            f"{listing} offers {quoted(exposed[0])}, which overwrites or deletes, and any customer "
            "could run it with this credential. First import it again, with --exclude for each "
            "such operation, or with --include for those that you mean to sell."
        )
    if manifest.visibility == "public" and not baseline.is_visibility_set:
        raise Conflict(
            f"{listing} is public by default, so anyone could make calls with this credential. "
            "Import it again with the credential, and with --visibility public if you mean that."
        )


def require_confirmed_on_sale(
    market: "Marketplace",
    listing: str,
    waiting: Manifest,
    baseline: Baseline,
    earlier: Baseline | None,
) -> None:
    """The version on sale is called with the credential while another waits for its fields."""
    current = market.catalog.find(listing)
    if not current or current.manifest == waiting or market.vault.origins(listing):
        return
    chosen = replace(earlier or baseline, is_visibility_set=True)
    require_confirmed(market, listing, current.manifest, chosen)
    kept = {each.id for each in waiting.capabilities if each.effects}
    is_wider = current.manifest.visibility != waiting.visibility or any(
        each.id not in kept for each in current.manifest.capabilities if each.effects
    )
    if is_wider and current.manifest.visibility != "private":
        raise Conflict(
            f"While the new version of {listing} waits for its fields, the version on sale would "
            "be called with this credential, and it offers more. Import with the same options but "
            "without the credential, and set that once the new version is live."
        )


def endpoint_on_sale(market: "Marketplace", listing: str) -> str | None:
    current = market.catalog.find(listing)
    return endpoint_of(current.manifest) if current else None


def endpoint_of(manifest: Manifest) -> str | None:
    return manifest.runtime.url if isinstance(manifest.runtime, ForeignRuntime) else None


async def _own_manifest(market: "Marketplace", caller: Caller, listing: str) -> Manifest:
    caller.require("sell")
    await market.cache.refresh()
    is_own = listing.startswith(f"{caller.account_name}/") and listing.isprintable()
    if not (manifest := (await latest(market, listing))[0] if is_own else None):
        raise NotFound(f"This account has no listing {quoted(listing, 130)}.")
    return manifest


def _stored(market: "Marketplace", listing: str, manifest: Manifest) -> StoredCredential:
    url = endpoint_of(manifest)
    if url and (stored := market.vault.stored(listing, url)):
        return stored
    if url and (origins := market.vault.origins(listing)):
        raise NotFound(
            f"The credential of {listing} was given for {' and '.join(origins)}, so it is not sent "
            f"to {origin_of(url)}. Set it again."
        )
    raise NotFound(f"{listing} has no credential.")
