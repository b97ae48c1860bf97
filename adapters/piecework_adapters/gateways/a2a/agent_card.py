"""A listing's agent card: one document that clients of A2A 1.0 and of 0.3 can both read."""

from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.types import (
    AgentCapabilities,
    AgentCard,
    AgentInterface,
    AgentProvider,
    AgentSkill,
    HTTPAuthSecurityScheme,
    SecurityRequirement,
    SecurityScheme,
    StringList,
)

from piecework_adapters.gateways import extensions
from piecework_adapters.gateways.backend import (
    FieldSet,
    FileAccessor,
    GatewayBackend,
    Json,
    ListingOfferings,
    Offering,
)
from piecework_adapters.gateways.payloads import as_json, is_single_text

_JSON, _TEXT, _ANY = "application/json", "text/plain", "*/*"


def card_of(listing: ListingOfferings, backend: GatewayBackend) -> Json:
    card = agent_card_to_dict(_card(listing, backend))
    # Added here because protobuf would turn the schemas' integers into floats.
    card["capabilities"]["extensions"] = [_schemas_extension(listing)]
    return card


def _card(listing: ListingOfferings, backend: GatewayBackend) -> AgentCard:
    url = f"{backend.origin}/a2a/{listing.name}"
    site, icon_path = backend.site, listing.icon_path or backend.site.logo_path
    bearer = HTTPAuthSecurityScheme(scheme="bearer", description=f"An API key of {site.name}.")
    return AgentCard(
        name=f"{listing.title} ({listing.name})" if listing.title else listing.name,
        icon_url=icon_path and backend.origin + icon_path,
        description=listing.description,
        version=listing.version,
        provider=AgentProvider(organization=listing.name.partition("/")[0], url=backend.origin),
        documentation_url=f"{backend.origin}/agents/{listing.name}",
        supported_interfaces=[
            AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=version)
            for version in ("1.0", "0.3")
        ],
        capabilities=AgentCapabilities(streaming=True, push_notifications=False),
        security_schemes={"key": SecurityScheme(http_auth_security_scheme=bearer)},
        security_requirements=[SecurityRequirement(schemes={"key": StringList()})],
        default_input_modes=[_JSON, _TEXT],
        default_output_modes=[_JSON, _TEXT],
        skills=[_skill(offering, backend.files) for offering in listing.offerings],
    )


def _skill(offering: Offering, files: FileAccessor) -> AgentSkill:
    takes_text = is_single_text(offering.inputs.required, files)
    inputs = [example.input for example in offering.capability.examples]
    return AgentSkill(
        id=offering.id,
        name=offering.id,
        description=offering.description(),
        tags=offering.id.split("."),
        examples=[_example(input, takes_text=takes_text) for input in inputs],
        input_modes=_modes(offering.inputs, files, with_text=takes_text),
        output_modes=_modes(offering.outputs, files, with_text=True),
    )


def _example(input: Json, *, takes_text: bool) -> str:
    return str(*input.values()) if takes_text and len(input) == 1 else as_json(input)


def _modes(side: FieldSet, files: FileAccessor, *, with_text: bool) -> list[str]:
    has_files = any(map(files.is_file, side.fields))
    return [_JSON, *([_TEXT] if with_text else ()), *([_ANY] if has_files else ())]


def _schemas_extension(listing: ListingOfferings) -> Json:
    skills = {
        offering.id: {
            "inputSchema": offering.inputs.schema(),
            "outputSchema": offering.outputs.schema(),
            "effects": offering.capability.effects,
            "price": offering.capability.price,
            "timeoutSeconds": offering.capability.timeout_seconds,
        }
        for offering in listing.offerings
    }
    return {
        "uri": extensions.SKILL_SCHEMAS,
        "description": "Each skill's price, and the JSON Schemas of its data parts.",
        "required": False,
        "params": {"skills": skills},
    }
