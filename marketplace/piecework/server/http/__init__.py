"""HTTP plumbing that the API, the web app and the gateways share."""
