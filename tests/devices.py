"""For tests that need more than one device."""

import jax
import pytest


def mesh_of(count, name="devices", **options):
    """The suite gives a CPU four devices. A machine with one card has one, and skips the test."""
    if jax.default_backend() != "cpu" and jax.device_count() < count:
        pytest.skip(f"needs {count} devices")
    return jax.make_mesh((count,), (name,), **options)
