"""Runs the named benchmarks, or all, and updates their files in `results/`."""

import importlib
import json
import sys

from experiments import recording

NAMES = ("snake", "replay", "runs")

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"unknown benchmark: {', '.join(unknown)}; allowed: {', '.join(NAMES)}")
for name in sys.argv[1:] or NAMES:
    recording.save(name, importlib.import_module(f"experiments.benchmarks.{name}").measure())
    for key, figures in (recording.load(name) or {}).items():
        print(f"{name}: {key}: {json.dumps(figures)}", flush=True)
