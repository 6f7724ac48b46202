"""What a script prints in the race from launch to a Snake return of 40. It needs no package."""

import json

from experiments.benchmarks import worker

EPISODES = 1000  # played greedily, after the clock has stopped
EVALUATION_SEED = 1_000_000  # added to the seed, so that the episodes are new ones


def announce_trained(steps: int) -> None:
    """Stops the clock. The final weights must be ready."""
    print(json.dumps({"event": "trained", "steps": steps}), flush=True)


def report(mean_return: float, peak_megabytes: dict[str, float]) -> None:
    """The last line. Take `peak_megabytes` before evaluating, so that it is training's."""
    figures = {"return": mean_return, "versions": worker.versions()}
    print(json.dumps(figures | {"peak_megabytes": peak_megabytes}), flush=True)
