"""hostagent.toml to validated hosts and steps."""
