"""How hostagent gets to a host: the bundle, the launcher and startup scripts."""
