"""The connector for A2A agents."""
