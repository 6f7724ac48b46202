"""Forms of common computations that compile well, on one device or several. None is public."""
