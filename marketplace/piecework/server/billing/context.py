"""The dependencies that all billing operations share."""

from msgspec import Struct

from piecework.server.billing.stripe import StripeAccount
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.settings import Settings
from piecework.server.shared_settings import SettingsStore
from piecework.server.webhooks.events import Webhooks


class BillingContext(Struct, frozen=True, kw_only=True):
    settings: Settings
    shared: SettingsStore
    database: Database
    clock: Clock
    webhooks: Webhooks
    stripe: StripeAccount
