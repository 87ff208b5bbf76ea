"""What the hosts of a fleet share: a bucket or a folder, and the budget and the hosts' records in it."""

from .guard import open_store
from .stores import Store, Version

__all__ = ["Store", "Version", "open_store"]
