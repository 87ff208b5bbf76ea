"""Get the agent onto a host and start it."""
