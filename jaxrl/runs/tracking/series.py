"""One member's run in a tracker. Each takes the whole history, and adds what it lacks."""

import abc
import itertools
import os
import re
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

Figures = Mapping[str, float]

_PROJECT = "jaxrl"
_MLFLOW_BATCH = 1000


class Series(abc.ABC):
    """Subclasses take the run folder, an identity that lasts, a group, a name and the settings."""

    has_failed = False

    @abc.abstractmethod
    def log(self, steps: Mapping[int, Figures]) -> None:
        """In the order of the steps."""

    @abc.abstractmethod
    def conclude(self, step: int, scores: Figures, game: Path | None) -> None:
        """The result."""

    @abc.abstractmethod
    def close(self, has_finished: bool) -> None:
        """Returns when everything is sent."""


class WandbSeries(Series):
    def __init__(
        self, folder: Path, identity: str, group: str, name: str, settings: dict[str, Any]
    ) -> None:
        import wandb

        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", _PROJECT),
            dir=os.environ.get("WANDB_DIR", folder),
            id=identity,
            group=os.environ.get("WANDB_RUN_GROUP", group),
            name=name,
            config=settings,
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(console="off"),
        )
        self._first_new_step = self._run.step

    def log(self, steps: Mapping[int, Figures]) -> None:
        for step, figures in steps.items():
            if step >= self._first_new_step:
                self._run.log(dict(figures), step=step, commit=True)

    def conclude(self, step: int, scores: Figures, game: Path | None) -> None:
        import wandb

        self._run.summary.update(dict(scores))
        if game is not None:
            self._run.summary["game"] = wandb.Video(str(game), format="gif")

    def close(self, has_finished: bool) -> None:
        own, identity, is_offline = Path(self._run.dir).parent, self._run.id, self._run.offline
        self._run.finish(exit_code=int(self.has_failed or not has_finished))
        # Offline, W&B cannot resume. This launch has written the whole history under the same id.
        for earlier in own.parent.glob(f"offline-run-*-{identity}") if is_offline else ():
            if earlier != own:
                shutil.rmtree(earlier)


class MLflowSeries(Series):
    def __init__(
        self, folder: Path, identity: str, group: str, name: str, settings: dict[str, Any]
    ) -> None:
        import mlflow

        self._client = client = mlflow.MlflowClient()
        experiment = os.environ.get("MLFLOW_EXPERIMENT_ID")
        if experiment is None:
            named = os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT)
            experiment = mlflow.set_experiment(named).experiment_id
        found = client.search_runs([experiment], f"tags.`jaxrl.id` = '{identity}'")
        tags = {"jaxrl.id": identity, "jaxrl.run": group}
        run = found[0] if found else client.create_run(experiment, tags=tags, run_name=name)
        self._id = run.info.run_id
        self._known = {
            key: {point.step for point in client.get_metric_history(self._id, key)}
            for key in run.data.metrics
        }
        client.update_run(self._id, "RUNNING")
        texts = {_mlflow_key(key): str(value) for key, value in settings.items()}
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
