"""The ways in which an environment on the host fails. Its worker processes import this too."""


class EnvError(RuntimeError):
    """An instance raised, hung, or gave what its spaces rule out. The message names it."""


class NotExact(Exception):
    """Instances cannot be rebuilt as they were saved. The message says why."""
