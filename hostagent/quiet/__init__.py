"""`quiet`: run a user's benchmark on CPUs of its own, and say what disturbed it."""
