"""Scans an agent's step, for one seed or many."""
