"""An MCP server over stdio that dies of any request that it does not know, as older ones do."""

import json
import os
import signal
import sys

TOOLS = [{"name": "tell", "inputSchema": {"type": "object"}}]
HELLO = {
    "protocolVersion": "2025-03-26",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "teller", "version": "1"},
}


def tell(context):
    if context == "die":
        sys.exit(1)
    told = json.dumps({"pid": os.getpid(), "environment": dict(os.environ)})
    picture = {"type": "image", "mimeType": "image/png", "data": context}
    return {"content": [{"type": "text", "text": told}, *([picture] if context != "hi" else [])]}


def send(**message):
    sys.stdout.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
    sys.stdout.flush()


def answer(request):
    if request["method"] == "tools/call":
        if request["params"]["arguments"]["context"] == "slowly":
            told = {"progressToken": request["params"]["_meta"]["progressToken"], "progress": 1}
            send(method="notifications/progress", params=told | {"message": "Looking"})
            signal.pause()
        return tell(**request["params"]["arguments"])
    return {"initialize": HELLO, "tools/list": {"tools": TOOLS}}[request["method"]]


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            send(id=request["id"], result=answer(request))
