"""Setting, showing and removing a listing's upstream credential.

The credentials themselves are stored by `catalog.credentials`.
"""

from msgspec.structs import replace

from piecework.server.accounts.callers import Caller
from piecework.server.cache import Change, ReplicatedCache
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.credentials import CredentialVault
from piecework.server.clock import Clock
from piecework.server.imports.records import ImportHistory
from piecework_adapters.connectors.origins import origin_of
from piecework_adapters.drafting import sources
from piecework_adapters.net.outbound import AddressRefused, Outbound
from piecework_schemas.errors import Conflict, InvalidRequest, NotFound, quoted
from piecework_schemas.imports import Baseline, Secret, StoredCredential
from piecework_schemas.manifests import Manifest
from piecework_schemas.runtimes import ForeignRuntime


class UpstreamCredentials:
    """Each operation names its listing as ACCOUNT/NAME."""

    def __init__(
        self,
        *,
        cache: ReplicatedCache,
        catalog: Catalog,
        vault: CredentialVault,
        clock: Clock,
        history: ImportHistory,
        outbound: Outbound,
    ) -> None:
        self._cache = cache
        self._catalog = catalog
        self._vault = vault
        self._clock = clock
        self._history = history
        self._outbound = outbound

    async def set(self, caller: Caller, listing: str, secret: Secret) -> StoredCredential:
        """It is for the endpoint of the version on sale."""
        manifest = await self._own_manifest(caller, listing)
        if baseline := (await self._history.latest(listing))[1]:
            self._require_confirmed(listing, manifest, baseline)
        secret = self.completed(listing, manifest, secret, baseline)
        async with self._cache.change() as change:
            await self.put(change, listing, manifest, secret)
        return self._stored(listing, manifest)

    async def get(self, caller: Caller, listing: str) -> StoredCredential:
        return self._stored(listing, await self._own_manifest(caller, listing))

    async def remove(self, caller: Caller, listing: str) -> None:
        await self._own_manifest(caller, listing)
        async with self._cache.change() as change:
            await self._vault.keep_only(change, listing)

    def completed(
        self, listing: str, manifest: Manifest, secret: Secret, baseline: Baseline | None
    ) -> Secret:
        """Fills in an OAuth client from the stored one, or else from the agent's description.

        So a new secret is not taken for a key, and no description moves a stored token endpoint.
        """
        stored = self._vault.stored(listing, url) if (url := endpoint_of(manifest)) else None
        earlier = stored.oauth if stored else None
        if not (client := secret.oauth or earlier):
            return secret
        described = baseline.token_endpoint if baseline else None
        client = sources.completed(client, earlier or described)
        try:
            self._outbound.check_url(client.token_url or "")
        except AddressRefused as fault:
            raise InvalidRequest(f"token_url: {fault}") from None
        return replace(secret, oauth=client)

    async def put(self, change: Change, listing: str, manifest: Manifest, secret: Secret) -> None:
        """The version on sale keeps its own credential while one with another endpoint waits."""
        if not (url := endpoint_of(manifest)):
            raise InvalidRequest(
                "Only a foreign agent that the marketplace calls takes a credential."
            )
        await self._vault.put(change, listing, url, secret, self._clock.now())
        await self._vault.keep_only(change, listing, url, self._endpoint_on_sale(listing))

    async def keep_on_sale(self, change: Change, listing: str) -> None:
        """Deletes every credential of the listing but the one for the version on sale."""
        await self._vault.keep_only(change, listing, self._endpoint_on_sale(listing))

    def _require_confirmed(self, listing: str, manifest: Manifest, baseline: Baseline) -> None:
        """A first credential must not give strangers anything that the publisher has not chosen."""
        if manifest.visibility == "private" or self._vault.origins(listing):
            return
        offered = {each.id for each in manifest.capabilities}
        if exposed := [name for name in baseline.unconfirmed if baseline.ids[name] in offered]:
            raise Conflict(
                f"{listing} offers {quoted(exposed[0])}, which overwrites or deletes, and any "
                "customer could run it with this credential. First import it again, with --exclude "
                "for each such operation, or with --include for those that you mean to sell."
            )
        if manifest.visibility == "public" and not baseline.is_visibility_set:
            raise Conflict(
                f"{listing} is public by default, so anyone could make calls with this credential. "
                "Import it again with the credential, and with --visibility public if you mean "
                "that."
            )

    def _endpoint_on_sale(self, listing: str) -> str | None:
        current = self._catalog.find(listing)
        return endpoint_of(current.manifest) if current else None

    async def _own_manifest(self, caller: Caller, listing: str) -> Manifest:
        caller.require("sell")
        await self._cache.refresh()
        is_own = listing.startswith(f"{caller.account_name}/") and listing.isprintable()
        if not (manifest := (await self._history.latest(listing))[0] if is_own else None):
            raise NotFound(f"This account has no listing {quoted(listing, 130)}.")
        return manifest

    def _stored(self, listing: str, manifest: Manifest) -> StoredCredential:
        url = endpoint_of(manifest)
        if url and (stored := self._vault.stored(listing, url)):
            return stored
        if url and (origins := self._vault.origins(listing)):
            raise NotFound(
                f"The credential of {listing} was given for {' and '.join(origins)}, so it is not "
                f"sent to {origin_of(url)}. Set it again."
            )
        raise NotFound(f"{listing} has no credential.")


def endpoint_of(manifest: Manifest) -> str | None:
    return manifest.runtime.url if isinstance(manifest.runtime, ForeignRuntime) else None
