"""From a request to steps with candidates, before any money is held."""
