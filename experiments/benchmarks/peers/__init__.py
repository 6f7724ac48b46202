"""The other libraries' sides of the benchmarks, each in the best set-up found for it."""
