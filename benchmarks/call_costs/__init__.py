"""What a call costs through each interface, and to each kind of agent."""
