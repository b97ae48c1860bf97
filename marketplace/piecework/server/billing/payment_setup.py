"""How money enters and leaves a marketplace with given settings."""

from piecework.server.billing.stripe_account import WITHOUT_STRIPE
from piecework.server.settings import Settings
from piecework_metering.stripe_link.amounts import step_micros
from piecework_metering.stripe_link.link import is_live_key
from piecework_schemas.money import Money
from piecework_schemas.topups import PaymentSetup

_LIVE = "Top-ups and payouts go through Stripe, with real money."
_SANDBOX = "Top-ups and payouts go through a Stripe sandbox, so no real money moves."
_NO_WEBHOOKS = " No webhook secret is set, so news from Stripe can take a day to reach the books."


def payment_setup(settings: Settings) -> PaymentSetup:
    if not settings.stripe_key:
        return PaymentSetup(mode="manual", summary=WITHOUT_STRIPE, currency=settings.currency)
    is_live = is_live_key(settings.stripe_key)
    warning = "" if settings.stripe_webhook_secrets else _NO_WEBHOOKS
    return PaymentSetup(
        mode="live" if is_live else "sandbox",
        summary=(_LIVE if is_live else _SANDBOX) + warning,
        currency=settings.currency,
        topup_minimum=Money.parse(settings.topup_minimum),
        topup_maximum=Money.parse(settings.topup_maximum),
        topup_step=Money(step_micros(settings.currency)),
    )
