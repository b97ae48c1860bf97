"""The A2A gateway, which serves each listing as an A2A agent."""
