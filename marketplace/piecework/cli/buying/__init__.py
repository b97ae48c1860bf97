"""Commands for customers: ordering and following tasks, quotes, files and memory."""
