"""Drafts a manifest for an imported agent, with its fields matched to the dictionary."""
