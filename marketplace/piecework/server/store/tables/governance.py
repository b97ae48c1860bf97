"""The dictionary's audit trail, and which accounts capability ids belong to."""

from sqlalchemy import Column, ForeignKey, Table, Text

from piecework.server.store.tables.columns import document, flag, key, link, metadata, moment, words

field_events = Table(
    "field_events",
    metadata,
    link("field", "fields.name", primary_key=True),
    key(),
    #: The proposer, for what happened before approval. Only they and the operator see that.
    words("private_to", optional=True),
    document("event"),
)

#: The first words of capability ids, with "_" for "-". One with no account is open to everyone.
id_prefixes = Table(
    "id_prefixes", metadata, key("prefix"), Column("account_id", Text, ForeignKey("accounts.id"))
)

#: What an id means for one account's listings that cannot set its shared contract.
own_contracts = Table(
    "own_contracts",
    metadata,
    key("capability_id"),
    link("account_id", "accounts.id", primary_key=True),
    document("terms"),
    moment("since"),
    flag("came_first"),
)
