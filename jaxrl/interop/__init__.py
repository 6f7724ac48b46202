"""jaxrl's environments behind the interfaces of Gymnasium and gymnax.

Importing this package registers each built-in environment for one player as `jaxrl/NAME-vN`.
"""

from typing import Any

try:
    import gymnasium
except ImportError as error:
    raise ImportError(
        "jaxrl.interop needs gymnasium; install it from the jaxrl folder with: "
        'pip install ".[gymnasium]"'
    ) from error

from jaxrl.core.env import Env
from jaxrl.core.turns import has_several_players
from jaxrl.envs import registry
from jaxrl.interop.conversion import as_env
from jaxrl.interop.single import GymnasiumEnv
from jaxrl.interop.vector import GymnasiumVectorEnv

__all__ = ["GymnasiumEnv", "GymnasiumVectorEnv", "register", "to_gymnax"]


def register(gymnasium_id: str, name: str, /, **options: object) -> None:
    """Offers `jaxrl.envs.make(name, **options)` to `gymnasium.make` and `gymnasium.make_vec`."""
    gymnasium.register(
        gymnasium_id,
        entry_point=f"{__name__}:GymnasiumEnv",
        vector_entry_point=f"{__name__}:GymnasiumVectorEnv",
        kwargs={"env": name, **options},
    )


def to_gymnax(env: Env | str, /, **options: object) -> tuple[Any, Any]:
    """As `gymnax.make`: a gymnax environment and its parameters, for `env` or its name.

    `params.env` is the jaxrl environment. `params.max_steps_in_episode` is its own limit, or 10,000
    if it has none.
    """
    try:
        from jaxrl.interop.as_gymnax import AsGymnax
    except ImportError as error:
        raise ImportError(
            'to_gymnax needs gymnax; install it from the jaxrl folder with: pip install ".[gymnax]"'
        ) from error
    converted = AsGymnax(as_env(env, options))
    return converted, converted.default_params


for _name in registry.names():
    if not has_several_players(registry.resolve(_name)[1]):
        register(f"jaxrl/{_name}", _name)
