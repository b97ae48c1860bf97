"""Piecework's extensions to MCP, A2A and JSON Schema.

The gateways write them, and the connectors read them to import another marketplace's listings with
the same fields.
"""

#: A keyword beside a field's own JSON Schema.
UNIT = "x-piecework-unit"
#: In an MCP tool's schemas, a `format` that clients do not know, such as `file`.
FORMAT = "x-piecework-format"
#: The A2A extension that has each skill's JSON Schemas.
SKILL_SCHEMAS = "urn:piecework:a2a:skill-schemas:v1"
#: Keys of an MCP tool's `_meta`: its capability's id, or that it is the marketplace's own tool.
CAPABILITY = "piecework/capability"
GENERAL = "piecework/general"
#: A capability's effects, in an MCP tool's `_meta`. A skill and a model have them as `effects`.
EFFECTS = "piecework/effects"
