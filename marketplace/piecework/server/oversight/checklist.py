"""The operator's first-run checklist. Every step is read from the marketplace's present state."""

import asyncio
import json
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import ColumnElement, exists, func, select

from piecework.server.accounts.callers import Caller
from piecework.server.billing.context import BillingContext
from piecework.server.billing.stripe import payment_setup
from piecework.server.catalog.catalog import Catalog
from piecework.server.db.tables.market import accounts
from piecework_metering.tables import charges, wallets
from piecework_schemas.site import SetupStep, Site

#: In the home. It has the key of each account that `up --examples` opened, by the account's name.
EXAMPLE_KEYS_FILE = "examples.json"
_SITE_PAGE = "/operate/site"

_IS_FUNDED = exists().where(wallets.c.owner_id == accounts.c.id, wallets.c.balance > 0)
_HAS_PAID = exists().where(
    charges.c.payer_number == func.number_of(accounts.c.id),
    charges.c.payee_number != charges.c.payer_number,
    charges.c.base + charges.c.overage > 0,
)


@dataclass(frozen=True)
class Checklist:
    billing: BillingContext
    catalog: Catalog

    async def steps(self, caller: Caller) -> list[SetupStep]:
        caller.require_operator("read")
        examples = await asyncio.to_thread(_example_accounts, Path(self.billing.settings.home))
        has_customer = await self._is_any_outsider(_HAS_PAID, examples)
        has_money = has_customer or await self._is_any_outsider(_IS_FUNDED, examples)
        return [
            *_site_steps(self.billing.shared.site),
            *self._server_steps(has_money),
            self._agent_step(examples),
            SetupStep(
                "customer",
                "Serve your first outside customer",
                has_customer,
                "Send people to /sign-up, or open an account for them. This is done when one of "
                "them has paid for a result.",
                "/operate/accounts",
            ),
        ]

    def _server_steps(self, has_money: bool) -> list[SetupStep]:
        settings = self.billing.settings
        mode = payment_setup(settings, self.billing.shared.current).mode
        takes_cards = mode == "live" and bool(settings.stripe_webhook_secrets)
        return [
            SetupStep(
                "public",
                "Give it a public address",
                settings.origin().startswith("https://"),
                "Put a proxy with TLS in front, and restart with --public-url or "
                "PIECEWORK_PUBLIC_URL. The manual has the steps, at /docs/going-public.",
                "/docs/going-public",
            ),
            SetupStep(
                "mail",
                "Let it send mail",
                bool(settings.smtp_url),
                "Once it has a public address, restart with PIECEWORK_SMTP_URL and "
                "PIECEWORK_MAIL_FROM, so that people can reset their own passwords.",
                "/docs/site#mail",
            ),
            SetupStep(
                "payments",
                "Let customers pay",
                takes_cards or (mode == "manual" and has_money),
                "Restart with a live PIECEWORK_STRIPE_KEY and PIECEWORK_STRIPE_WEBHOOK_SECRETS. "
                "Without Stripe, credit the account of a customer who has paid you.",
                "/docs/payments",
            ),
        ]

    def _agent_step(self, examples: list[str]) -> SetupStep:
        offered = (each.listing for each in self.catalog.all() if each.is_open_to_all)
        return SetupStep(
            "agent",
            "Offer an agent",
            any(
                not each.is_stopped and each.name.partition("/")[0] not in examples
                for each in offered
            ),
            "Publish one of your own, or admit a seller who has. The examples do not count.",
            "/sell/listings",
        )

    async def _is_any_outsider(self, condition: ColumnElement[bool], examples: list[str]) -> bool:
        outside = exists().where(~accounts.c.operator, accounts.c.name.not_in(examples), condition)
        async with self.billing.database.connection() as connection:
            return bool(await connection.scalar(select(outside)))


def _site_steps(site: Site) -> list[SetupStep]:
    return [
        SetupStep(
            "name",
            "Name it, and say how to reach you",
            site.name != Site().name and bool(site.contact),
            "Customers see the name on every page, and the contact wherever they need you.",
            _SITE_PAGE,
        ),
        SetupStep(
            "terms",
            "Publish terms and a privacy policy",
            bool(site.terms and site.privacy),
            "Everyone who signs up accepts them, and that is recorded.",
            _SITE_PAGE,
        ),
        SetupStep(
            "issuer",
            "Add your legal name and address",
            bool(site.legal_name and site.address),
            "Receipts and statements name you as their issuer.",
            _SITE_PAGE,
        ),
    ]


def _example_accounts(home: Path) -> list[str]:
    file = home / EXAMPLE_KEYS_FILE
    return list(json.loads(file.read_bytes())) if file.exists() else []
