"""Refuses a version of JAX that gives wrong numbers. Importing it does not import JAX."""

# It miscompiles a mapped product and sum on a CPU, once instances × items pass 32,768:
# https://github.com/jax-ml/jax/issues/39103. A compiler option could not reach a user's own `jit`.
_WRONG_ON_A_CPU = "0.10.2"


class UnsoundCompiler(RuntimeError):
    """The installed JAX would give wrong numbers without an error."""


def require_sound_compiler() -> None:
    """Raises `UnsoundCompiler` if what is traced now could be miscompiled."""
    import jax
    import jaxlib.version

    if _WRONG_ON_A_CPU not in (jax.__version__, jaxlib.version.__version__):
        return
    device = jax.config.values["jax_default_device"] or jax.default_backend()
    if getattr(device, "platform", device) == "cpu":
        raise UnsoundCompiler(
            f"JAX {_WRONG_ON_A_CPU} computes large batches wrongly on a CPU; install another with: "
            f'pip install --upgrade "jax!={_WRONG_ON_A_CPU}" "jaxlib!={_WRONG_ON_A_CPU}"'
        )
