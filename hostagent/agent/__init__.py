"""What runs on a host: the jobs that a connection brings, and the engine that applies roles."""
