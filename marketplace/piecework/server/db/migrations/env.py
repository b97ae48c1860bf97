"""Alembic's entry point. `schema.upgrade` hands it the connection."""

from alembic import context

from piecework.server.db import tables
from piecework_metering import tables as metering_tables

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=[tables.metadata, metering_tables.metadata],
)
context.run_migrations()
