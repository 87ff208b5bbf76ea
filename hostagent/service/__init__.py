"""What hostagent-bench.service runs."""
