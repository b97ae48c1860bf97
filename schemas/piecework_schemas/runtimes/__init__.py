"""How the marketplace reaches an agent that speaks a protocol of its own."""
