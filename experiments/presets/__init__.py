"""Ready-made configs, shipped as `jaxrl.presets`."""
