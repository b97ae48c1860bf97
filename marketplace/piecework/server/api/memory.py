"""Routes that read and erase what agents remember."""

from litestar import delete, get, post
from litestar.params import FromPath

from piecework.server.http.openapi import PAGED, Parameter, tagged
from piecework.server.http.request import ApiRequest
from piecework_schemas.errors import Forbidden, InvalidRequest
from piecework_schemas.memory import Conversation, Note, RecallRequest
from piecework_schemas.pages import Page

# In the query, because a conversation's name may hold "/" or be "..".
_NAME = Parameter("name", "query", "The conversation's name.", required=True)


@post("/v1/recall", status_code=200, takes=RecallRequest, granted=True)
async def recall_notes(request: ApiRequest) -> Page[Note]:
    """For an agent at work: its listing's notes on this customer that are most like the query."""
    if not (request.auth and request.auth.may_recall):
        raise Forbidden(
            "Recall needs the grant of an attempt at a capability whose manifest says "
            "memory: true. Send it as: Authorization: Bearer GRANT"
        )
    asked = await request.read(RecallRequest)
    return Page(await request.market.notes.recall(request.auth, asked.query, asked.limit))


@get("/v1/memory/notes", reads=PAGED)
async def list_notes(request: ApiRequest) -> Page[Note]:
    """Lists what agents and the planner can recall about the account, newest first."""
    return await request.market.memory.notes(request.caller, request.page_request())


@get("/v1/memory/conversations", reads=PAGED)
async def list_conversations(request: ApiRequest) -> Page[Conversation]:
    """Lists the account's conversations, once for each listing that they reached, newest first."""
    return await request.market.memory.conversations(request.caller, request.page_request())


@delete("/v1/memory/conversations", reads=[_NAME])
async def erase_conversation(request: ApiRequest) -> None:
    """Erases a conversation: its tasks, states and notes. The tasks cannot then be disputed.

    It is refused while one of its tasks is running, or has an open dispute or a failed undo.
    """
    if not (name := request.query_params.get("name")):
        raise InvalidRequest("Say which conversation to erase, as in: ?name=order-17")
    await request.market.retention.erase_conversation(request.caller, name)


@delete("/v1/memory/agents/{account:str}/{name:str}")
async def erase_agent_memory(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> None:
    """Erases one listing's notes on the account, and its part in the account's conversations."""
    await request.market.memory.erase_listing(request.caller, f"{account}/{name}")


@delete("/v1/memory")
async def erase_memory(request: ApiRequest) -> None:
    """Erases the account's conversation states and notes, and what the planner has learnt."""
    await request.market.memory.erase_all(request.caller)


ROUTES = tagged(
    "Memory",
    recall_notes,
    list_notes,
    list_conversations,
    erase_conversation,
    erase_agent_memory,
    erase_memory,
)
