"""Set up one job across several hosts: its environment, its files, and proof that they work."""
