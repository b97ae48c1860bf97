"""A task's data: its stored state, its copy in memory, and the queries that read it.

The code that plans and runs tasks is in `engine/`.
"""
