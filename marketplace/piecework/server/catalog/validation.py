"""The checks that a manifest must pass before it is published."""

from datetime import datetime
from functools import partial

from piecework.rules import own_fields
from piecework.rules.dictionary import in_own_names, mapping_of
from piecework.rules.examples import named_example
from piecework.rules.own_fields import FieldResolver
from piecework.server.accounts import accounts, prefixes
from piecework.server.accounts.callers import Caller
from piecework.server.admission.checker import Requester
from piecework.server.cache import Change
from piecework.server.catalog import checkers
from piecework.server.catalog.capabilities import set_own_contracts, set_shared_contracts
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.contracts import tool_name, tool_name_clash
from piecework.server.catalog.versions import sets_shared_contracts
from piecework.server.dictionary.dictionary import Dictionary
from piecework_adapters.net.outbound import AddressRefused, Outbound
from piecework_metering.rating import ceiling
from piecework_schemas.errors import (
    InvalidInput,
    InvalidManifest,
)
from piecework_schemas.manifests import Capability, Manifest, NatsRuntime
from piecework_schemas.money import require_payable


class ManifestValidator:
    def __init__(self, catalog: Catalog, dictionary: Dictionary, outbound: Outbound) -> None:
        self._catalog = catalog
        self._dictionary = dictionary
        self._outbound = outbound

    async def admit(
        self,
        change: Change,
        caller: Caller,
        manifest: Manifest,
        now: datetime,
        value_problems: list[str] | None,
    ) -> Manifest:
        """Returns it with its own fields resolved, and sets the contracts of its new ids."""
        self._check_endpoint(manifest)
        if unknown := await accounts.first_unknown(change.connection, manifest.shared_with):
            raise InvalidManifest(f'shared_with: there is no account "{unknown}".')
        if value_problems is None:
            value_problems = await self.check_values(caller, manifest)
        manifest, problems, usable = self.resolver(caller, manifest).resolve(manifest)
        capabilities = []
        for index, capability in usable.items():
            try:
                capabilities.append(self._checked(f"capabilities[{index}]", capability, caller))
            except InvalidManifest as fault:
                problems.append(fault.detail)
        own_fields.refuse([*value_problems, *problems])
        await self._check_contracts(change, caller, manifest, capabilities, now)
        return manifest

    async def check_values(self, caller: Caller, manifest: Manifest) -> list[str]:
        """The problems of its own fields' schemas and of its examples' values.

        It can take seconds, so call it before the change.
        """
        caller.require("sell")
        own_fields.require_small(manifest)
        problems, who = [], Requester(caller.account_id)
        for where, field in own_fields.declarations(manifest):
            if fault := await self._dictionary.checker.schema_fault(field.schema, who):
                problems.append(f'{where}.schema: "{field.name}": {fault}')
        if problems:
            return problems
        usable = self.resolver(caller, manifest).resolve(manifest).usable
        examples = [
            (
                self._dictionary.for_capability(capability),
                f"capabilities[{index}].examples[{number}].{side}",
                values,
            )
            for index, capability in usable.items()
            for number, example in enumerate(capability.examples)
            for side, values in (("input", example.input), ("output", example.output))
        ]
        try:
            await self._dictionary.check_each(examples, "examples", caller.account_id)
            for each in manifest.capabilities:
                if each.checker:
                    await checkers.require_valid_input(
                        each.checker, self._dictionary, caller.account_id
                    )
        except InvalidInput as fault:
            return [fault.detail]
        return []

    def resolver(self, caller: Caller, manifest: Manifest) -> FieldResolver:
        account = caller.account_name
        current = self._catalog.find(f"{account}/{manifest.name}")
        is_own_id = partial(self._catalog.is_own_id, account_name=account)
        return FieldResolver(
            self._dictionary, account, is_own_id, current.latest.manifest if current else None
        )

    def _check_endpoint(self, manifest: Manifest) -> None:
        if isinstance(manifest.runtime, NatsRuntime) or manifest.is_over_nats:
            return
        if not manifest.runtime.url:
            raise InvalidManifest("runtime.url is missing. Set it to the agent's endpoint.")
        try:
            self._outbound.check_url(manifest.runtime.url)
        except AddressRefused as fault:
            raise InvalidManifest(f"runtime.url: {fault}") from None

    def _checked(self, where: str, capability: Capability, seller: Caller) -> Capability:
        try:
            capability = in_own_names(capability, self._dictionary)
            mapping_of(capability, self._dictionary)
            self.require_affordable(capability, seller.account_name)
        except ValueError as fault:
            raise InvalidManifest(f"{where}: {fault}") from None
        self._check_examples(where, capability)
        return capability

    def require_affordable(self, capability: Capability, account_name: str) -> None:
        require_payable("the price at its time-out and caps", ceiling(capability))
        checkers.require_suitable(capability, account_name, self._catalog)

    def _check_examples(self, where: str, capability: Capability) -> None:
        for index, example in enumerate(capability.examples):
            try:
                named_example(example, capability, self._dictionary)
            except InvalidInput as fault:
                raise InvalidManifest(f"{where}.examples[{index}].{fault.detail}") from None

    async def _check_contracts(
        self,
        change: Change,
        seller: Caller,
        manifest: Manifest,
        capabilities: list[Capability],
        now: datetime,
    ) -> None:
        """Each capability must fit its id's contract, or sets it if there is none."""
        connection, catalog, ids = change.connection, self._catalog, [c.id for c in capabilities]
        account = await accounts.named(connection, seller.account_name)
        is_open = sets_shared_contracts(manifest, admitted=account.admitted)
        await prefixes.note_use(connection, ids)
        owners = await prefixes.owners_of(connection, ids)
        problems = []
        for index, each in enumerate(capabilities):
            breach = catalog.prefix_breach(each.id, owners, account.id, account.name)
            if breach := breach or self._contract_breach(each, seller, is_open=is_open):
                problems.append(f"capabilities[{index}].{breach}, or use another capability id.")
        own_fields.refuse(problems)
        self._require_tool_names(ids, seller, is_private=manifest.visibility == "private")
        if is_open:
            await set_shared_contracts(change, catalog, capabilities)
        else:
            await set_own_contracts(change, catalog, account.id, capabilities, now)

    def _contract_breach(self, offered: Capability, seller: Caller, *, is_open: bool) -> str | None:
        catalog, contract = self._catalog, self._catalog.contracts.get(offered.id)
        if not is_open and (own := catalog.own_contract(offered.id, seller.account_id)):
            if catalog.kept_own_contract(offered, seller.account_id, seller.account_name):
                return None
            contract = contract or own.contract
        return contract.breach(offered, seller.account_name) if contract else None

    def _require_tool_names(self, ids: list[str], seller: Caller, *, is_private: bool) -> None:
        """A private id comes first for those who may use it, so no stranger's id can block it."""
        catalog = self._catalog
        alike = (other for id in ids for other in catalog.ids_by_tool.get(tool_name(id), ()))
        known = [
            id
            for id in alike
            if catalog.own_contract(id, seller.account_id)
            or (id in catalog.contracts and not is_private)
        ]
        if clash := tool_name_clash([id for id in ids if id not in known], known):
            raise InvalidManifest(f"capabilities: {clash}")
