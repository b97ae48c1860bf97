"""Routing: decides which agents do a task. It uses no database, network or clock."""
