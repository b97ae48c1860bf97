"""How amounts of money read on a page: in cents, with the exact figure at hand."""

from markupsafe import Markup

from piecework_metering.stripe.amounts import has_cents
from piecework_schemas.money import MICROS_PER_UNIT, Money

_SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "KRW": "₩"}


class ShownAmount(str):
    """Plain text inside another string. In a page it is an element that has the exact figure."""

    markup: Markup

    def __html__(self) -> Markup:
        return self.markup


def format_amount(micros: int, currency: str) -> str:
    """The exact amount, with no trailing zeros beyond the cents."""
    units, rest = divmod(abs(micros), MICROS_PER_UNIT)
    places = f"{rest:06d}".rstrip("0").ljust(_usual_places(currency), "0")
    digits = f"{units:,}.{places}".rstrip(".")
    sign = "\N{MINUS SIGN}" if micros < 0 else ""
    return sign + _SYMBOLS.get(currency, f"{currency}\N{NO-BREAK SPACE}") + digits


def shown_amount(micros: int, currency: str, exact: bool = False) -> ShownAmount:
    """`exact` is for a price, and for a sum that someone is about to agree to."""
    whole = format_amount(micros, currency)
    shown = ShownAmount(whole if exact else format_amount(_rounded(micros, currency), currency))
    attributes = Markup('value="{}"').format(str(Money(micros)))
    if extra_places := len(shown.partition(".")[2]) - _usual_places(currency):
        attributes += Markup(' data-extra-places="{}"').format(extra_places)
    if shown != whole:
        attributes += Markup(' title="{}"').format(whole)
    shown.markup = Markup("<data {}>{}</data>").format(attributes, str(shown))
    return shown


def _rounded(micros: int, currency: str) -> int:
    """To cents, a half upwards. Less than ten cents keeps two digits, so it never reads as 0."""
    cent = MICROS_PER_UNIT // 10 ** _usual_places(currency)
    step: int = min(cent, 10 ** max(0, len(str(abs(micros))) - 2))
    size = (abs(micros) + step // 2) // step * step
    return -size if micros < 0 else size


def _usual_places(currency: str) -> int:
    return 2 if has_cents(currency) else 0
