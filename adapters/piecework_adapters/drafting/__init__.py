"""From a foreign agent to a manifest in the dictionary's words."""
