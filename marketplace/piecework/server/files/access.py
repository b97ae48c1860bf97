"""Access control for the files in a task: which files its fields name, and who owns them."""

import os
from contextlib import AsyncExitStack
from importlib.util import find_spec
from pathlib import Path

from sqlalchemy import select, update

from piecework.rules.file_fields import ids_at
from piecework.rules.verifier import Rejected
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.tables.files import files
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.files import file_store, uploads
from piecework.server.files.file_store import UNPAID_LIFETIME, FileStore
from piecework.server.files.previews import PdfPreviews
from piecework.server.files.storage import Disk, Folder, Storage
from piecework.server.files.unfunded_quota import UnfundedQuota
from piecework.server.jobs import BackgroundJobs
from piecework.server.settings import Settings, needs_extra
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import Fields
from piecework_schemas import limits
from piecework_schemas.errors import InvalidInput, InvalidRequest, TooLarge, TryLater, quoted
from piecework_schemas.manifests import Capability
from piecework_schemas.names import is_id, new_id
from piecework_schemas.presentation import ShownExample

_CLEAR_SECONDS = 60
_CHECK_SECONDS = 1
_NOT_MADE = "The result names a file that was neither given to the step nor uploaded for it."
_HAND_OVER = """
    UPDATE files SET account_id = $1, status = 'kept', expires_at = NULL
    WHERE task_id = $2 AND id = ANY($3::text[]) AND status = 'offered'
"""


class FileAccess:
    def __init__(
        self, settings: Settings, database: Database, dictionary: Dictionary, clock: Clock
    ) -> None:
        self._settings = settings
        self._database = database
        self._dictionary = dictionary
        self._clock = clock
        self.disk = Disk(Path(settings.home), new_id("file", clock.now()))
        self.unfunded = UnfundedQuota(database, self.disk)
        self.file_store = FileStore(database, clock, self.disk, self.unfunded)
        self.previews = PdfPreviews()

    async def start(self, stack: AsyncExitStack, background: BackgroundJobs) -> None:
        storage = await open_storage(Path(self._settings.home), self._settings.files_url)
        await self.file_store.start(storage)
        background.every(
            _CHECK_SECONDS, self.file_store.check_storage, name="Contents.check_storage"
        )
        background.every(_CLEAR_SECONDS, self.file_store.clear, name="Contents.clear")

    def named_in(self, values: Fields, fields: Dictionary | None = None) -> tuple[str, ...]:
        """The ids of the files in these values. A key may be `STEP.FIELD` as well as a field.

        `fields` has the own fields of a capability, if the values are a capability's.
        """
        if (fields := fields or self._dictionary).without_files.issuperset(values):
            return ()
        named: dict[str, None] = {}
        for key, value in values.items():
            for place in (
                entry.file_places if (entry := fields.find(key.rpartition(".")[2])) else ()
            ):
                named |= dict.fromkeys(ids_at(place, value))
        return tuple(named)

    def made_for(self, example: ShownExample, capability: Capability) -> tuple[str, ...]:
        """The files of an example's output. One that its seller wrote could name anyone's."""
        fields = self._dictionary.for_capability(capability)
        return self.named_in(example.output, fields) if example.produced_at else ()

    def makes_files(self, capability: Capability) -> bool:
        fields = self._dictionary.for_capability(capability)
        if fields.without_files.issuperset(outputs := capability.all_outputs):
            return False
        return any(fields[name].file_places for name in outputs)

    async def require_owned(self, account_id: str, file_ids: tuple[str, ...]) -> None:
        """Raises `InvalidInput` for a file that the account does not have."""
        if len(file_ids) > limits.FILES_PER_INPUT:
            raise InvalidInput(f"input: it may name {limits.FILES_PER_INPUT:,} files at most.")
        kept = select(files.c.id).where(files.c.account_id == account_id, files.c.status == "kept")
        async with self._database.connection() as connection:
            found = await connection.scalars(kept.where(files.c.id.in_(_well_formed(file_ids))))
        if missing := set(file_ids).difference(found):
            raise InvalidInput(
                f"input: this account has no file {quoted(min(missing))}. "
                "Upload it to /v1/files, and give the id that comes back."
            )

    async def require_room(self, customer_id: str) -> None:
        """Refuses the task, rather than let its agent's upload fail after it has worked."""
        self.disk.require_right_store()
        await self.disk.require_results()
        async with self._database.connection() as connection:
            await uploads.require_room_for_results(connection, customer_id)

    async def storage_problem(self, task: LiveTask, capability: Capability) -> str | None:
        """Why the result of a step that is about to be sent could not be stored, if so."""
        if self.disk.problem and self.makes_files(capability):
            return self.disk.problem
        try:
            # Only an account that has had money can have a task that may cost something.
            if not (task.state.ceiling or task.order.probe_for):
                await self.unfunded.require(task.order.account_id)
        except (TooLarge, TryLater) as refusal:
            return refusal.detail
        return None

    async def require_made(self, step_id: str, seller_id: str, file_ids: tuple[str, ...]) -> None:
        """Raises `Rejected` for a file that was not uploaded for this step.

        The others can then be neither deleted nor cleared before they are handed over.
        """
        named = files.c.id.in_(_well_formed(file_ids)[: limits.FILES_PER_STEP])
        offer = update(files).where(named, file_store.uploaded_for(step_id, seller_id))
        offer = offer.values(status="offered", expires_at=self._clock.now() + UNPAID_LIFETIME)
        async with self._database.connection() as connection:
            found = await connection.scalars(offer.returning(files.c.id))
        if missing := set(file_ids).difference(found):
            raise Rejected(_NOT_MADE, f"{_NOT_MADE} It is {quoted(min(missing))}.")

    def hand_over(self, task: LiveTask, file_ids: tuple[str, ...]) -> None:
        """Makes a verified result's files the customer's, in the commit that charges for it."""
        arguments = (task.order.account_id, task.id, _well_formed(file_ids))
        task.changes().extra_statements.append((_HAND_OVER, arguments))


def _well_formed(file_ids: tuple[str, ...]) -> list[str]:
    """Keeps only valid ids. A field may hold any text, and PostgreSQL rejects some of it."""
    return [file_id for file_id in file_ids if is_id(file_id)]


async def open_storage(home: Path, files_url: str | None) -> Storage:
    directory = home / "files"
    if not files_url:
        return Folder(directory)
    if not find_spec("obstore"):
        raise InvalidRequest(needs_extra("PIECEWORK_FILES_URL", "s3"))
    from piecework.server.files.s3 import open_bucket

    return await open_bucket(files_url, os.environ, directory)
