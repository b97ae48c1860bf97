"""`product.select`: the candidate that is most worth listing, and why."""

from dataclasses import dataclass, field
from pathlib import Path

from piecework import Agent, AgentError
from piecework.examples import samples
from piecework.examples.text import amount, clipped, listed, stems

_WEIGHTS = {"fit": 4, "profit": 3, "rating": 2, "margin": 1, "sales": 1}

agent = Agent(
    "product-picker",
    version="1.1.0",
    description="Picks a product to list, by rule.",
    title="Product picker",
    categories=["commerce", "data"],
    readme=Path("../readmes/product-picker.md"),
)


@dataclass
class Candidate:
    title: str
    description: str = ""
    price: float | None = None
    cost: float | None = None
    rating: float | None = None
    monthly_sales: int | None = None
    features: list[str] = field(default_factory=list)


@dataclass
class Choice:
    """The cost is left out of the product's facts, so that no later step can tell it to a buyer."""

    product_title: str
    product_description: str
    product_features: list[str]
    product_price_tag: str
    selection_reason: str


@dataclass(frozen=True)
class _Merit:
    value: float
    words: str


@agent.capability(
    "product.select",
    title="Pick a product to sell",
    price="0.005",
    timeout_seconds=30,
    use_when="You have several products, and will list one.",
    not_for="Finding products. A figure that a candidate lacks counts as nothing.",
    examples=[{"input": {"product_candidates": samples.products(), "currency_code": "USD"}}],
)
def select(
    product_candidates: list[Candidate], target_audience: str = "", currency_code: str | None = None
) -> Choice:
    """Picks the product with the best profit, rating, sales and fit to an audience."""
    if not (viable := [each for each in product_candidates if _is_viable(each)]):
        raise AgentError("invalid_input", "No candidate has a title and sells above its cost.")
    audience = stems(target_audience)
    merits = [_merits(each, audience, currency_code) for each in viable]
    best = {name: max(m[name].value if name in m else 0 for m in merits) for name in _WEIGHTS}
    chosen, own = max(zip(viable, merits, strict=True), key=lambda pair: _score(pair[1], best))
    return Choice(
        product_title=chosen.title,
        product_description=chosen.description.strip() or chosen.title,
        product_features=chosen.features,
        product_price_tag=amount(chosen.price, currency_code) if chosen.price else "",
        selection_reason=_reason(own, len(viable), len(product_candidates)),
    )


def _is_viable(product: Candidate) -> bool:
    loses = product.price is not None and product.cost is not None and product.price <= product.cost
    return bool(clipped(product.title)) and not loses


def _merits(
    product: Candidate, audience: frozenset[str], currency: str | None
) -> dict[str, _Merit]:
    merits = {}
    if fit := len(
        audience & stems(" ".join([product.title, product.description, *product.features]))
    ):
        merits["fit"] = _Merit(fit, "facts that speak to the audience")
    if product.price and product.cost is not None:
        margin = 1 - product.cost / product.price
        merits["margin"] = _Merit(margin, f"a margin of {margin:.0%}")
        if profit := (product.price - product.cost) * (product.monthly_sales or 0):
            merits["profit"] = _Merit(profit, f"a profit of {amount(profit, currency)} a month")
    if product.rating:
        # Nearly all ratings are above 3, so a fair scale stretches the top.
        merits["rating"] = _Merit(product.rating**3, f"a rating of {product.rating:g}")
    if product.monthly_sales:
        merits["sales"] = _Merit(product.monthly_sales, f"{product.monthly_sales:,} sold a month")
    return merits


def _score(merits: dict[str, _Merit], best: dict[str, float]) -> float:
    return sum(_WEIGHTS[name] * each.value / (best[name] or 1) for name, each in merits.items())


def _reason(merits: dict[str, _Merit], viable: int, given: int) -> str:
    grounds = listed([merits[name].words for name in _WEIGHTS if name in merits])
    reason = f"It scores best of {viable}, with {grounds}."
    if not grounds:
        reason = "No candidate has figures to go by, so this is the first."
    left_out = f" Left out for a loss or a blank title: {given - viable}." if given > viable else ""
    return reason + left_out
