"""Speed and memory, beside the peers. `make bench` runs them all."""
