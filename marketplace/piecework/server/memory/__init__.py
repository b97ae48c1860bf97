"""Memory that outlasts a task: conversation state, and notes that agents can recall."""
