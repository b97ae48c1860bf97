"""Short readings of what the API answers."""

import json


def attempts(task, step=0):
    return [(each["agent"], each["outcome"]) for each in task["steps"][step]["attempts"]]


def statuses(task):
    return {step["name"]: step["status"] for step in task["steps"]}


def problem(response):
    """The status and the code of an answer that must be a well-formed problem."""
    body = response.json()
    assert response.headers["content-type"] == "application/problem+json", body
    assert body["status"] == response.status_code
    assert body["detail"]
    return response.status_code, body["code"]


def events(text):
    """The events of a server-sent stream."""
    lines = text.splitlines()
    return [json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data:")]
