"""Counts, means and variances that stay exact over long runs, and the metrics made of them."""
