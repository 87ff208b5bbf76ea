"""Servers, hosts and made-up fleets that the tests and the benchmarks share."""
