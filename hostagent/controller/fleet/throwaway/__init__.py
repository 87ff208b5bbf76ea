"""Real Debian hosts that boot in a second and leave nothing behind."""
