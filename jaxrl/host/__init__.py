"""Gymnasium's and EnvPool's environments, behind `core.host.HostEnv`.

A worker process imports `instance` and `makers`. Neither they nor what they import may load JAX.
"""
