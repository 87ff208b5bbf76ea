"""How one host's answers read in a terminal, on that host and on the user's machine."""
