"""Runs an import: fetches the description, drafts a manifest, and publishes it.

The manifest and the credential are stored in one commit.
"""

import asyncio
import re
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import asdict, replace

from piecework.server.accounts.callers import Caller
from piecework.server.cache import Change, ReplicatedCache
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.credentials import CredentialVault
from piecework.server.catalog.presentation import Edit
from piecework.server.catalog.publishing import Publisher
from piecework.server.catalog.releases import Releases
from piecework.server.clock import Clock
from piecework.server.files.unfunded_quota import UnfundedQuota
from piecework.server.imports.credentials import UpstreamCredentials, endpoint_of
from piecework.server.imports.matching import MatchingContexts
from piecework.server.imports.records import ImportHistory, ImportRecord
from piecework_adapters.connectors.agents import ForeignAgent
from piecework_adapters.connectors.origins import origin_of
from piecework_adapters.drafting import samples, sources
from piecework_adapters.drafting.drafts import draft
from piecework_adapters.drafting.names import listing_name
from piecework_adapters.net.outbound import AddressRefused, Outbound
from piecework_schemas import limits
from piecework_schemas.errors import (
    Conflict,
    InvalidManifest,
    InvalidRequest,
    RateLimited,
    quoted,
)
from piecework_schemas.imports import Baseline, Draft, Imported, ImportRequest, Secret
from piecework_schemas.manifests import Manifest, Visibility
from piecework_schemas.presentation import ListingEdit

_LAST_NUMBER = re.compile(r"(.*?)(\d{1,9})")
_DATE = re.compile(r"\d{4}[^+]*")
T = TypeVar("T")


class Importer:
    """Runs imports, a limited number at a time."""

    def __init__(
        self,
        *,
        cache: ReplicatedCache,
        catalog: Catalog,
        contexts: MatchingContexts,
        vault: CredentialVault,
        publisher: Publisher,
        clock: Clock,
        history: ImportHistory,
        credentials: UpstreamCredentials,
        unfunded: UnfundedQuota,
        outbound: Outbound,
        releases: Releases,
    ) -> None:
        self._releases = releases
        self._cache = cache
        self._catalog = catalog
        self._contexts = contexts
        self._vault = vault
        self._publisher = publisher
        self._clock = clock
        self._history = history
        self._credentials = credentials
        self._unfunded = unfunded
        self._outbound = outbound
        self._importing: list[str] = []
        self._thread_lock = asyncio.Lock()

    async def run(self, caller: Caller, request: ImportRequest) -> Imported:
        caller.require("sell")
        await self._unfunded.require(caller.account_id, len(request.document or ""))
        self._require_room(caller)
        self._importing.append(caller.account_id)
        try:
            return await self._run(caller, request)
        finally:
            self._importing.remove(caller.account_id)

    def _require_room(self, caller: Caller) -> None:
        own = self._importing.count(caller.account_id)
        if (
            own >= limits.IMPORTS_AT_ONCE_PER_ACCOUNT
            or len(self._importing) >= limits.IMPORTS_AT_ONCE
        ):
            raise RateLimited("Too many imports are under way. Try again shortly.", 2)

    async def _run(self, caller: Caller, request: ImportRequest) -> Imported:
        await self._cache.refresh()
        request = await sources.with_discovery(request, self._outbound)
        document = await self._document(caller, request)
        agent = await self._in_thread(partial(sources.read, request, document))
        name = listing_name(request, agent)
        listing = f"{caller.account_name}/{name}"
        request = await self._with_earlier_import(listing, request, agent)
        keyed_as = await self._visibility_if_keyed(listing)
        if not request.target and request.baseline and request.baseline.target:
            agent = await self._in_thread(partial(sources.read, request, document))
        fields = (it for each in agent.operations for it in (*each.inputs, *each.outputs))
        context = await self._contexts.of(caller, fields)
        drafting = partial(draft, agent, name, context=context, keyed_as=keyed_as)
        if request.choices.samples:
            first = await self._in_thread(partial(drafting, samples.before_samples(request)))
            first.baseline.token_endpoint = agent.token_endpoint
            request = await self._sampled(listing, request, agent, first)
        drafted = await self._in_thread(partial(drafting, request))
        drafted.baseline.token_endpoint = agent.token_endpoint
        request = self._with_whole_client(listing, request, drafted)
        if request.dry_run:
            return Imported(**asdict(drafted), listing=None)
        imported = await self._submit(caller, request, drafted, agent)
        await self._releases.await_verdict(listing)
        return imported

    def _with_whole_client(
        self, listing: str, request: ImportRequest, draft: Draft
    ) -> ImportRequest:
        if not (request.credential and draft.manifest):
            return request
        given = Secret(request.credential, request.oauth)
        client = self._credentials.completed(listing, draft.manifest, given, draft.baseline).oauth
        if client:
            draft.warnings.append(f"The OAuth client's secret is sent to {client.token_url}.")
        return replace(request, oauth=client)

    async def _document(self, caller: Caller, request: ImportRequest) -> Any:
        """A named listing's description is fetched with its stored credential and header."""
        if request.document is not None:
            return await self._in_thread(partial(sources.document_in, request))
        name = request.choices.name or (request.edited and request.edited.name)
        if name:
            request = await self._with_earlier_access(f"{caller.account_name}/{name}", request)
        return await sources.fetch(request, self._outbound)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        """Runs one thread at a time, since each competes with paid calls for the GIL."""
        async with self._thread_lock:
            return await asyncio.to_thread(work)

    async def _sampled(
        self, listing: str, request: ImportRequest, agent: ForeignAgent, drafted: Draft
    ) -> ImportRequest:
        """A sample is called as a task would be: at the listing's address, with its credential."""
        manifest = self._publishable(request, drafted)
        keyed = self._with_whole_client(listing, request, drafted)
        stored = await self._vault.secret_of(listing, endpoint_of(manifest))
        if stored and not request.credential:
            keyed = replace(request, credential=stored.credential, oauth=stored.oauth)
        return await samples.sampled(
            request, agent, drafted, samples.over_http(keyed, self._outbound)
        )

    async def _submit(
        self, caller: Caller, request: ImportRequest, draft: Draft, agent: ForeignAgent
    ) -> Imported:
        manifest = self._publishable(request, draft)
        edit = await Edit.of(_presentation(manifest, agent))
        manifest = manifest.without_presentation()
        listing = f"{caller.account_name}/{manifest.name}"
        problems = await self._publisher.validator.check_values(caller, manifest)
        async with self._cache.change() as change:
            draft.manifest = manifest = await self._numbered(change, listing, manifest)
            now = self._clock.now()
            await self._publisher.publish(change, caller, manifest, now, value_problems=problems)
            await edit.declare(change, caller.account_id, manifest.name, now, is_whole=False)
            record = await self._record(change, caller, manifest, draft.baseline)
            if request.credential:
                await self._put_credential(change, listing, request, draft, manifest)
            included = [draft.baseline.ids[name] for name in draft.baseline.included]
            await self._vault.release(change, listing, included)
        return Imported(**asdict(draft), listing=record.view())

    async def _put_credential(
        self, change: Change, listing: str, request: ImportRequest, draft: Draft, manifest: Manifest
    ) -> None:
        """The last version stays callable, and may delete things that nobody asked it to."""
        is_first, earlier = not self._vault.origins(listing), request.baseline
        secret = Secret(request.credential or "", request.oauth)
        await self._credentials.put(change, listing, manifest, secret)
        if is_first and earlier:
            unasked = set(earlier.unconfirmed).difference(draft.baseline.included)
            ids = [id for name, id in earlier.ids.items() if name in unasked]
            await self._vault.withhold(change, listing, ids)

    def _publishable(self, request: ImportRequest, draft: Draft) -> Manifest:
        if not (manifest := draft.manifest):
            reasons = (f" {quoted(each.name)}: {each.reason}" for each in draft.skipped[:3])
            raise InvalidRequest(f"The agent has nothing that can be imported.{''.join(reasons)}")
        if manifest.is_over_nats:
            return manifest
        if not (url := endpoint_of(manifest)):
            raise InvalidManifest("The description gives no address to call. Give one with --url.")
        try:
            self._outbound.check_url(url)
        except AddressRefused as fault:
            raise InvalidManifest(f"runtime.url: {fault}") from None
        sources.require_intended(request, url)
        return manifest

    async def _numbered(self, change: Change, listing: str, manifest: Manifest) -> Manifest:
        """An unchanged manifest keeps its version. Any other gets a version that is unused."""
        if not (current := self._catalog.find(listing)):
            return manifest
        if replace(manifest, version=(latest := current.latest.manifest).version) == latest:
            return latest
        used = await self._catalog.history(change.connection, current.listing.id)
        return replace(manifest, version=unused_version(manifest.version, used))

    async def _record(
        self, change: Change, caller: Caller, manifest: Manifest, baseline: Baseline
    ) -> ImportRecord:
        record = ImportRecord(
            listing=f"{caller.account_name}/{manifest.name}",
            account_id=caller.account_id,
            version=manifest.version,
            status="live",
            problem=None,
            imported_at=self._clock.now(),
        )
        await self._history.store(change.connection, record, manifest, baseline)
        return record

    async def _visibility_if_keyed(self, listing: str) -> Visibility | None:
        """The listing's visibility, if a credential is stored for it."""
        if not self._vault.origins(listing):
            return None
        manifest, _ = await self._history.latest(listing)
        return manifest.visibility if manifest else None

    async def _with_earlier_access(self, listing: str, request: ImportRequest) -> ImportRequest:
        stored = await self._vault.secret_of(listing, request.source_url)
        manifest = request.edited or (await self._history.latest(listing))[0]
        edited = manifest if manifest and _is_same_kind(manifest, request) else None
        if not stored:
            return replace(request, edited=edited)
        client = request.oauth or stored.oauth
        client = sources.completed(client, stored.oauth) if client and stored.oauth else client
        credential = request.credential or stored.credential
        return replace(request, credential=credential, oauth=client, edited=edited)

    async def _with_earlier_import(
        self, listing: str, request: ImportRequest, agent: ForeignAgent
    ) -> ImportRequest:
        manifest, baseline = await self._history.latest(listing)
        if not manifest:
            return request
        is_named = request.choices.name or request.edited
        is_same_kind = _is_same_kind(manifest, request)
        if not is_same_kind or not (
            is_named or (baseline and _is_same_agent(request, agent, baseline))
        ):
            again = ", or this one's name to replace it" if is_same_kind else ""
            raise Conflict(f"{listing} is another agent. Give a new name with --name{again}.")
        return replace(
            request, edited=request.edited or manifest, baseline=request.baseline or baseline
        )


def _presentation(manifest: Manifest, agent: ForeignAgent) -> ListingEdit:
    """The agent's own name is the title, unless the manifest has one or it adds nothing."""
    title = " ".join("".join(c if c.isprintable() else " " for c in agent.name[:500]).split())
    if manifest.title or title in ("", manifest.name):
        return manifest.presentation
    return replace(manifest.presentation, title=title[: limits.TITLE_CHARS])


def unused_version(version: str, used: Collection[str]) -> str:
    """Increments the version's last number. A date gets a suffix, so that it stays the same day."""
    while version in used:
        last = None if _DATE.fullmatch(version) else _LAST_NUMBER.fullmatch(version)
        version = f"{last[1]}{int(last[2]) + 1}" if last else f"{version[:50]}+1"
    return version


def _is_same_kind(manifest: Manifest, request: ImportRequest) -> bool:
    return manifest.runtime.__struct_config__.tag == request.kind


def _is_same_agent(request: ImportRequest, agent: ForeignAgent, baseline: Baseline) -> bool:
    """Names are not enough: many agents are called "server", and many files "tools.json"."""
    sources = [url for url in (request.source_url, baseline.source_url) if url]
    is_elsewhere = len(set(map(origin_of, sources))) > 1
    shares_operations = any(each.name in baseline.operations for each in agent.operations)
    return shares_operations and not is_elsewhere and request.target in (None, baseline.target)
