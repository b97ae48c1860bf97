"""The dictionary's audit trail."""
