"""How far the erasing of old tasks has come. A paid call writes nothing for it."""

from sqlalchemy import Boolean, CheckConstraint, Column, Table

from piecework.server.store.tables.columns import key, metadata, words

#: Every task up to `through` has been erased, but for those in `spared_tasks`.
tasks_erased = Table(
    "tasks_erased",
    metadata,
    Column("sole", Boolean, primary_key=True),
    words("through"),
    CheckConstraint("sole", name="tasks_erased_has_one_row"),
)

spared_tasks = Table("spared_tasks", metadata, key("task_id"))
