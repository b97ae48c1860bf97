"""The platform's balance at Stripe, and the currencies that its account settles in."""

from msgspec import Struct

from piecework_metering.stripe_link.amounts import from_minor
from piecework_metering.stripe_link.link import StripeLink
from piecework_schemas.money import Money


class Funds(Struct):
    amount: int
    currency: str


class Balance(Struct):
    """Stripe lists each currency that the account settles in, even while it holds none."""

    available: list[Funds]
    pending: list[Funds] = []

    def available_in(self, currency: str) -> Money:
        """What the platform can transfer now. Fresh card payments are not among it."""
        minor = sum(each.amount for each in self.available if each.currency.upper() == currency)
        return from_minor(minor, currency)

    def currency_fault(self, currency: str) -> str | None:
        """Says so if payments in `currency` are converted, which leaves none to pay out."""
        listed = {each.currency.upper() for each in (*self.available, *self.pending)}
        if not listed or currency in listed:
            return None
        theirs = " and ".join(sorted(listed))
        return (
            f"The marketplace's currency is {currency}, but its Stripe account settles in "
            f"{theirs}. Stripe converts every top-up, so it will never hold the {currency} to pay "
            f"sellers with. Add {currency} as a settlement currency in Stripe's dashboard, or "
            "start a new marketplace whose PIECEWORK_CURRENCY is the account's. "
            "Until then, pay sellers by hand."
        )

    def held_besides(self, currency: str) -> list[str]:
        """The other currencies in which the account has money."""
        held = {
            each.currency.upper() for each in (*self.available, *self.pending) if each.amount > 0
        }
        return sorted(held - {currency})


async def read_balance(link: StripeLink) -> Balance:
    return await link.ask(lambda client: client.v1.balance.retrieve_async(), Balance)
