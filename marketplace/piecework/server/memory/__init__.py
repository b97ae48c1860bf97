"""What outlasts a task: conversations, and notes that can be recalled."""
