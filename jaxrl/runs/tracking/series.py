"""One member's run in a tracker. Each takes the whole history, and adds what it lacks."""

import abc
import itertools
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

Figures = Mapping[str, float]

PROJECT = "jaxrl"

_MLFLOW_BATCH = 1000


class Series(abc.ABC):
    """Opens the run of one `member` of the `folder`, as the tracker's `plan` describes it."""

    def __init__(self, folder: Path, plan: Mapping[str, Any], member: int) -> None:
        self.identity, self.group = f"{plan['id']}-{member}", plan["name"]
        self.name = f"{self.group}/member-{member}" if len(plan["members"]) > 1 else self.group
        self.settings = plan["members"][member] | {"member": member}
        self.has_failed = False

    @abc.abstractmethod
    def log(self, steps: Mapping[int, Figures]) -> None:
        """In the order of the steps."""

    @abc.abstractmethod
    def conclude(self, step: int, scores: Figures, game: Path | None) -> None:
        """The result."""

    @abc.abstractmethod
    def close(self, has_finished: bool) -> None:
        """Returns when everything is sent."""


class MLflowSeries(Series):
    def __init__(self, folder: Path, plan: Mapping[str, Any], member: int) -> None:
        import mlflow

        super().__init__(folder, plan, member)
        self._client = client = mlflow.MlflowClient()
        experiment = os.environ.get("MLFLOW_EXPERIMENT_ID")
        if experiment is None:
            named = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
            experiment = mlflow.set_experiment(named).experiment_id
        found = client.search_runs([experiment], f"tags.`jaxrl.id` = '{self.identity}'")
        tags = {"jaxrl.id": self.identity, "jaxrl.run": self.group}
        run = found[0] if found else client.create_run(experiment, tags=tags, run_name=self.name)
        self._id = run.info.run_id
        self._known = {
            key: {point.step for point in client.get_metric_history(self._id, key)}
            for key in run.data.metrics
        }
        client.update_run(self._id, "RUNNING")
        texts = {_mlflow_key(key): str(value) for key, value in self.settings.items()}
        params = [mlflow.entities.Param(*x) for x in texts.items() if x[0] not in run.data.params]
        client.log_batch(self._id, params=params)

    def log(self, steps: Mapping[int, Figures]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        new = (
            Metric(key, value, now, step)
            for step, figures in steps.items()
            for name, value in figures.items()
            if step not in self._known.get(key := _mlflow_key(name), ())
        )
        while batch := list(itertools.islice(new, _MLFLOW_BATCH)):
            self._client.log_batch(self._id, batch)

    def conclude(self, step: int, scores: Figures, game: Path | None) -> None:
        self.log({step: scores})
        if game is not None:
            self._client.log_artifact(self._id, str(game))

    def close(self, has_finished: bool) -> None:
        ending = "FAILED" if self.has_failed else "FINISHED" if has_finished else "KILLED"
        self._client.set_terminated(self._id, ending)


def _mlflow_key(name: str) -> str:
    """MLflow refuses other characters."""
    return re.sub(r"[^\w./ -]", "_", name)
