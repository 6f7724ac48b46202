"""jaxrl's environments behind Gymnasium's interfaces.

Importing this package registers each built-in environment for one player as `jaxrl/NAME-vN`.
"""

try:
    import gymnasium
except ImportError as error:
    raise ImportError(
        "jaxrl.interop needs gymnasium; install it from the jaxrl folder with: "
        'pip install ".[gymnasium]"'
    ) from error

from jaxrl.core.env import MultiPlayerEnv
from jaxrl.envs import registry
from jaxrl.interop.single import GymnasiumEnv
from jaxrl.interop.vector import GymnasiumVectorEnv

__all__ = ["GymnasiumEnv", "GymnasiumVectorEnv", "register"]


def register(gymnasium_id: str, name: str, /, **options: object) -> None:
    """Offers `jaxrl.envs.make(name, **options)` to `gymnasium.make` and `gymnasium.make_vec`."""
    gymnasium.register(
        gymnasium_id,
        entry_point=f"{__name__}:GymnasiumEnv",
        vector_entry_point=f"{__name__}:GymnasiumVectorEnv",
        kwargs={"env": name, **options},
    )


for _name in registry.names():
    if not issubclass(registry.resolve(_name)[1], MultiPlayerEnv):
        register(f"jaxrl/{_name}", _name)
