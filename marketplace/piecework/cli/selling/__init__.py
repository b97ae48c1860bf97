"""From a seller's file to a running agent."""
