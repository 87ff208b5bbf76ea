"""Reading secrets, and keeping them out of output, diffs and backups."""
