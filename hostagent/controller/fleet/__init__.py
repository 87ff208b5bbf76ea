"""Reach hosts and run jobs on them."""
