"""Flax networks. Each maps one observation, without a batch axis, to a vector of features.

An agent maps its network over batches and adds its own output layers.
"""

from jaxrl.networks.conv import Conv
from jaxrl.networks.distributions import Categorical, Gaussian
from jaxrl.networks.heads import Critic, Ensemble, WithHead
from jaxrl.networks.layer_norm import LayerNorm
from jaxrl.networks.torsos import CNN, MLP

__all__ = [
    "CNN",
    "MLP",
    "Categorical",
    "Conv",
    "Critic",
    "Ensemble",
    "Gaussian",
    "LayerNorm",
    "WithHead",
]
