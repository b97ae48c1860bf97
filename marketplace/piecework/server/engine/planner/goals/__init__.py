"""Planning from a goal in plain language, with a language model or by keywords."""
