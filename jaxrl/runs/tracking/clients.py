"""One member's run in each tracker. It is given the whole history, and adds what it lacks."""

import contextlib
import itertools
import logging
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import pydantic

from jaxrl.runs.store.files import read_if_present, set_link_aside, write_json
from jaxrl.runs.tracking.identity import Identity

Figures = Mapping[str, float]
Status = Literal["FINISHED", "FAILED", "KILLED"]

_PROJECT = "jaxrl"
_MLFLOW_BATCH = 1000  # the most that it takes in one call
_WANDB_UPLOAD_SECONDS = 30.0  # without a limit, W&B keeps Python from exiting


class MLflowRun:
    def __init__(
        self, folder: Path, identity: Identity, name: str, settings: dict[str, Any], saved_step: int
    ) -> None:
        import mlflow

        # It logs the traceback of a database's error, and then raises that, which is warned of.
        logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)
        self._client = client = mlflow.MlflowClient()
        experiment = os.environ.get("MLFLOW_EXPERIMENT_ID")
        if experiment is None:
            title = os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT)
            with contextlib.suppress(mlflow.MlflowException):  # it may exist
                client.create_experiment(title)
            if (found := client.get_experiment_by_name(title)) is None:
                raise ValueError(f"it cannot make the experiment {title}")
            experiment = found.experiment_id
        tags = {"jaxrl.id": f"{identity.id}-{settings['member']}", "jaxrl.run": identity.name}
        runs = client.search_runs([experiment], f"tags.`jaxrl.id` = '{tags['jaxrl.id']}'")
        run = runs[0] if runs else client.create_run(experiment, tags=tags, run_name=name)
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

    def close(self, status: Status) -> None:
        self._client.set_terminated(self._id, status)


def _mlflow_key(name: str) -> str:
    """MLflow refuses other characters."""
    return re.sub(r"[^\w./ -]", "_", name)


class _Sent(pydantic.BaseModel):
    """What the launches that closed a W&B run have given to one project."""

    entity: str = ""
    next_step: int = 0
    segments: list[str] = []


class WandbRun:
    """Each launch writes a segment, a folder under `wandb/`, which `wandb sync` appends to the run.

    So a segment must hold only new steps. Online the server says where those begin, and offline a
    note in `trackers/` does. `saved_step` is the member's newest step from before this launch.
    """

    def __init__(
        self, folder: Path, identity: Identity, name: str, settings: dict[str, Any], saved_step: int
    ) -> None:
        member = settings["member"]
        self._run = run = _start_wandb(folder, identity, name, settings)
        self._segment = Path(run.dir).parent
        self._note = folder / "trackers" / f"wandb-{identity.id}-{member}.json"
        try:
            notes = pydantic.TypeAdapter(dict[str, _Sent])
            self._projects = notes.validate_json(read_if_present(self._note) or b"")
        except pydantic.ValidationError:
            self._projects = {}
        closed = {name for sent in self._projects.values() for name in sent.segments}
        sent = self._projects.get(run.project, _Sent())
        if sent.entity and run.entity and sent.entity != run.entity:  # offline it may be unknown
            sent = _Sent()
        self._projects[run.project] = self._sent = sent
        sent.entity = run.entity or sent.entity
        if not run.offline:
            sent.next_step = run.step
            closed -= set(sent.segments)  # what the server lacks of them is sent now
        # Nobody knows where a killed launch's segment ends, so this launch takes its place.
        for log in self._offline_logs(run.id):
            if log.parent.name in closed:
                continue
            if not log.with_suffix(".wandb.synced").exists():
                _withdraw(log.parent)
            elif run.offline:  # too late: the server has it
                sent.next_step = max(sent.next_step, saved_step + 1)
                sent.segments.append(log.parent.name)
        if identity.copy_of and "WANDB_DIR" not in os.environ:  # the original syncs its own
            for log in self._offline_logs(f"{identity.copy_of}-{member}"):
                _withdraw(log.parent)

    def log(self, steps: Mapping[int, Figures]) -> None:
        for step, figures in steps.items():
            if step >= self._sent.next_step:
                self._run.log(dict(figures), step=step, commit=True)
                self._sent.next_step = step + 1

    def conclude(self, step: int, scores: Figures, game: Path | None) -> None:
        import wandb

        self._run.summary.update(dict(scores))
        if game is not None:
            self._run.summary["game"] = wandb.Video(str(game), format="gif")

    def close(self, status: Status) -> None:
        is_disabled = self._run.disabled
        self._run.finish(exit_code=0 if status == "FINISHED" else 1)
        if not is_disabled:
            self._sent.segments.append(self._segment.name)
            write_json(self._note, {name: x.model_dump() for name, x in self._projects.items()})

    def _offline_logs(self, run_id: str) -> list[Path]:
        logs = self._segment.parent.glob(f"offline-run-*/run-{run_id}.wandb")
        return [log for log in logs if log.parent != self._segment]


def _withdraw(segment: Path) -> None:
    """Moves it to where `wandb sync` does not look."""
    aside = segment.with_name("superseded")
    set_link_aside(aside)
    aside.mkdir(exist_ok=True)
    segment.rename(aside / segment.name)


def _start_wandb(folder: Path, identity: Identity, name: str, settings: dict[str, Any]) -> Any:
    import wandb

    # On a full disk, each line for its debug.log would put a traceback on the terminal.
    logging.getLogger("wandb").setLevel(logging.WARNING)
    session = wandb.setup().settings
    is_online = session.mode not in ("offline", "disabled")
    if is_online and not (wandb.run or wandb.login(prompt=False, verify=False)):
        raise PermissionError("no API key is set; run wandb login")  # no prompt amid training
    for child in ("wandb", ".wandb"):
        set_link_aside(folder / child)
    config: dict[str, Any] = {}
    for key, value in settings.items():  # W&B allows no dot in a key, and joins nested ones by one
        table, dot, option = key.partition(".")
        if dot:
            config.setdefault(table, {})[option.replace(".", "_")] = value
        else:
            config[key] = value
    sweep_run = identity.sweep_run if settings["member"] == 0 else None
    # In a sweep or a launch, W&B would ignore `id` and put every member into one run.
    sweep, launch = session.sweep_id, session.launch
    session.sweep_id, session.launch = None, False
    try:
        return wandb.init(
            project=os.environ.get("WANDB_PROJECT", _PROJECT),
            dir=os.environ.get("WANDB_DIR", folder),
            id=sweep_run or f"{identity.id}-{settings['member']}",
            group=os.environ.get("WANDB_RUN_GROUP", identity.name),
            name=name,
            config=config,
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(
                console="off",
                silent=True,
                sweep_id=sweep if sweep_run else None,
                finish_timeout=_WANDB_UPLOAD_SECONDS,
                finish_timeout_raises=True,
            ),
        )
    finally:
        session.sweep_id, session.launch = sweep, launch
