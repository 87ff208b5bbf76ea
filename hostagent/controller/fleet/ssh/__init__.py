"""The user's SSH settings, and what Fabric needs to follow them."""
