"""Backup and restore, and the recovery that follows a restore."""
