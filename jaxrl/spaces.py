"""The sets that observations and actions come from."""

from jaxrl.core.spaces import Box, Dict, Discrete, Space

__all__ = ["Box", "Dict", "Discrete", "Space"]
