"""Benchmarks and learning runs that are too slow for the tests. Run them from the checkout."""
