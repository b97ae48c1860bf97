"""How people, rather than programs, show who they are."""
