def refusal(response, status):
    """The detail of a problem, which must have this status."""
    assert response.status_code == status, response.text
    return response.json()["detail"]
