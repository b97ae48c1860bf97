"""The Python SDK: `client/` calls the API and `agent/` serves agents. It never loads the server."""
