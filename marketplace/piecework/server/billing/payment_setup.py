"""How money enters and leaves a marketplace with given settings."""

from piecework.server.billing.stripe_account import WITHOUT_STRIPE
from piecework.server.settings import Settings
from piecework_metering.stripe_link.amounts import has_cents, step_micros
from piecework_metering.stripe_link.link import is_live_key
from piecework_schemas.money import Money
from piecework_schemas.shared_settings import SharedSettings
from piecework_schemas.topups import PaymentSetup

_LIVE = "Top-ups and payouts go through Stripe, with real money."
_SANDBOX = "Top-ups and payouts go through a Stripe sandbox, so no real money moves."
_NO_WEBHOOKS = " No webhook secret is set, so news from Stripe can take a day to reach the books."
_DOLLAR_SIZED = (
    " The limits of a top-up are the defaults, which are far too low for a currency with no cents."
    " The operator should change topup_minimum, topup_maximum and payout_minimum with:"
    " piecework settings set"
)


def payment_setup(settings: Settings, shared: SharedSettings) -> PaymentSetup:
    if not settings.stripe_key:
        return PaymentSetup(mode="manual", summary=WITHOUT_STRIPE, currency=settings.currency)
    is_live = is_live_key(settings.stripe_key)
    warning = "" if settings.stripe_webhook_secrets else _NO_WEBHOOKS
    if not has_cents(settings.currency) and _has_default_limits(shared):
        warning += _DOLLAR_SIZED
    return PaymentSetup(
        mode="live" if is_live else "sandbox",
        summary=(_LIVE if is_live else _SANDBOX) + warning,
        currency=settings.currency,
        topup_minimum=shared.topup_minimum,
        topup_maximum=shared.topup_maximum,
        topup_step=Money(step_micros(settings.currency)),
    )


def _has_default_limits(shared: SharedSettings) -> bool:
    usual = SharedSettings()
    return (shared.topup_minimum, shared.topup_maximum) == (
        usual.topup_minimum,
        usual.topup_maximum,
    )
