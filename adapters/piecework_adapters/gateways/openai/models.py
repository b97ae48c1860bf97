"""Capabilities as OpenAI lists models."""

from piecework_adapters.gateways.backend import GatewayBackend, Json, Offering
from piecework_schemas import limits


async def models(backend: GatewayBackend) -> Json:
    page = await backend.catalog.page(None, limits.LISTED_MODELS, None)
    return {
        "object": "list",
        "data": [model_of(offering, backend.currency) for offering in page.items],
    }


def model_of(offering: Offering, currency: str) -> Json:
    return {
        "id": offering.id,
        "object": "model",
        "created": int(offering.published_at.timestamp()),
        "owned_by": offering.listing.partition("/")[0],
        "description": offering.description(),
        "price": offering.price_in_words(currency),
        "ceiling": offering.ceiling,
        "input_schema": offering.inputs.schema(),
        "output_schema": offering.outputs.schema(),
        "effects": offering.capability.effects,
    }
