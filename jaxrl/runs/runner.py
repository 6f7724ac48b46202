"""Starts and resumes runs."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxrl._checks.fields import Steps, check
from jaxrl.agents import Agent
from jaxrl.runs import cluster, hardware, own_code
from jaxrl.runs.config.comparison import differences
from jaxrl.runs.config.loggers import make_loggers
from jaxrl.runs.config.parts import describe_agent
from jaxrl.runs.config.schema import (
    OPERATIONAL_KEYS,
    Config,
    apply_overrides,
)
from jaxrl.runs.config.sources import read_source
from jaxrl.runs.errors import Damaged, InputError, as_input_error
from jaxrl.runs.execution import Execution, Result, with_summary
from jaxrl.runs.origin import Origin
from jaxrl.runs.planning import (
    describe_launch,
    planned,
    planned_again,
    start_backend,
    stored_config,
)
from jaxrl.runs.recovery import is_intact
from jaxrl.runs.reports.loggers import Logger, checked_loggers
from jaxrl.runs.signals import stop_requests
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.tracking.tracker import catch_up
from jaxrl.runs.trust import opening, trusting
from jaxrl.runs.watcher import Watcher

MAX_EVAL_EPISODES = 10**8


def run(
    config: str | Path | Mapping[str, Any] | Agent,
    out: str | Path | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    loggers: Sequence[Logger] = (),
    watcher: Watcher | None = None,
    resume: bool = False,
    start_over: bool = False,
    trust: bool = False,
    allow_edits: bool = False,
) -> Result:
    """Does what `jaxrl train` does, and returns the content of result.json.

    Args:
        config: The name of a preset, the path of a TOML file, or its parsed content. Or an
            agent whose settings a config can hold, with the top-level keys in `overrides`.
        out: A new or empty folder; by default a new one under `runs/`.
        overrides: Dotted keys to set, such as `{"agent.gamma": 0.9}`.
        loggers: They get every row of metrics, besides those that the config names.
        resume: Whether `out` may hold a run of this config, which then goes on, or has ended.
        start_over: As in `jaxrl.resume`.
        trust: Likewise. It is also needed to train the config in a stranger's folder.
        allow_edits: Likewise.

    Raises:
        ValueError: The config or the folder is not acceptable.
        RuntimeError: Every member diverged, or a file could not be written.
    """
    watcher = watcher or Watcher()
    loggers = checked_loggers(loggers)
    if (resume and out is None) or (start_over and not resume):
        raise InputError("--resume needs --out DIR, and --start-over needs --resume")
    config = describe_agent(config) if isinstance(config, Agent) else config
    raw = config if isinstance(config, Mapping) else read_source(config)
    with trusting(trust), Origin(config).opened(overrides):
        raw = apply_overrides(raw, overrides or {}, watcher.note)
        if raw.pop("search", None):
            watcher.note("[search] is for jaxrl tune; this run has the config's own settings")
        if watcher.owns_process and raw.get("platform") == "cpu":
            jax.config.update("jax_platforms", "cpu")  # a GPU's backend would claim its memory
        if out is not None and resume and _agree_that_it_has_begun(RunFolder(out), raw):
            with opening(Path(out), raw):
                folder = RunFolder.open(out)
                return _resume(folder, {}, loggers, watcher, start_over, allow_edits, raw)
        return _start(Origin(config), raw, out, loggers, watcher)


def _start(
    origin: Origin,
    raw: Mapping[str, Any],
    out: str | Path | None,
    loggers: Sequence[Logger],
    watcher: Watcher,
) -> Result:
    if out is not None and cluster.is_leader():
        RunFolder(out).require_empty()
    with contextlib.ExitStack() as stack:
        defaults, initial = origin.defaults_version(), origin.initial_policies(raw)
        config, groups, devices = stack.enter_context(planned(raw, defaults, (), lambda: initial))
        members = [member for group in groups for member in group.members]
        limit_episodes(config)
        if initial is not None:
            initial.require_one_each(len(members))
            for group in groups:
                initial.check(group.members, watcher.warn)
        loggers = [*loggers, *make_loggers(config.loggers, watcher.warn)]
        folder = RunFolder(out or "DIR")  # other processes only name it, if they are stopped
        if cluster.is_leader():
            own_code.check_envs(members, watcher.warn)
            own_code.remember(config, members)
            if out is None:
                is_named = not isinstance(origin.source, Mapping)
                folder = RunFolder.unused(Path(origin.source).stem if is_named else "run")
            stack.enter_context(folder.locked())
            copies = initial.files(len(members)) if initial else {}
            folder.create(config, describe_launch(config, groups, devices), defaults, copies)
        stops = stack.enter_context(stop_requests(watcher.stopping, watcher.owns_process))
        watcher.began(folder.path, groups, hardware.describe_devices(devices))
        return Execution(folder, config, groups, loggers, watcher, stops).finish()


def limit_episodes(config: Config) -> None:
    """For a new run only: one that a release wrote must open, whatever it asked for."""
    for key in ("eval_episodes", "eval_every_episodes"):
        if (episodes := getattr(config, key) or 0) > MAX_EVAL_EPISODES:
            raise InputError(f"{key} must be at most {MAX_EVAL_EPISODES:,}, got {episodes:,}")


def resume(
    path: str | Path,
    *,
    platform: str | None = None,
    devices: int | str | None = None,
    loggers: Sequence[Logger] = (),
    watcher: Watcher | None = None,
    start_over: bool = False,
    total_steps: int | None = None,
    trust: bool = False,
    allow_edits: bool = False,
) -> Result:
    """Does what `jaxrl resume` does, and returns the content of result.json.

    Args:
        platform: In place of the config's.
        devices: Likewise.
        start_over: Whether members whose checkpoints are all lost may train from step 0.
        total_steps: A new length, from the step reached on. Schedules become those of a run of this
            length: past the earlier end if it is longer, and at once if it is shorter.
        trust: Whether to import the modules that the folder names, which runs their code, even if
            you have not trained with them.
        allow_edits: Whether to go on after such a module was edited. The run records the step.
    """
    loggers = checked_loggers(loggers)
    changes = {key: x for key, x in (("platform", platform), ("devices", devices)) if x is not None}
    folder = RunFolder.open(path)
    if total_steps is not None:
        with as_input_error():
            folder.set_length(check("total_steps", Steps, total_steps))
    with trusting(trust), opening(folder.path):
        return _resume(folder, changes, loggers, watcher or Watcher(), start_over, allow_edits)


def _resume(
    folder: RunFolder,
    changes: Mapping[str, Any],
    loggers: Sequence[Logger],
    watcher: Watcher,
    start_over: bool,
    allow_edits: bool,
    asked_for: Mapping[str, Any] | None = None,
) -> Result:
    """`asked_for` is a config that must be the run's. Its operational keys take effect."""
    if asked_for is not None:
        # "auto" has been settled, and another number of devices would give other bits.
        given = {key: asked_for[key] for key in OPERATIONAL_KEYS if key in asked_for}
        changes = {key: x for key, x in given.items() if (key, x) != ("devices", "auto")}
    raw = {**stored_config(folder), **changes}
    if asked_for is not None:
        start_backend(raw)
        if asked_for.get("total_steps") in folder.totals()[1:]:
            asked_for = {**asked_for, "total_steps": raw["total_steps"]}
        if differing := differences(raw, asked_for, folder.defaults_version()):
            raise InputError(
                f"{folder.path} holds a run of another config ({'; '.join(differing[:3])}); choose "
                "another --out, or continue it as it is with jaxrl resume"
            )
    with contextlib.ExitStack() as stack:
        if (result := _final_result(folder)) is None and cluster.is_leader():
            stack.enter_context(folder.locked())  # not before: a finished run may be read-only
            result = _final_result(folder)
        if result is not None:
            watcher.note(f"{folder.path} has already finished; there is nothing to resume")
            if cluster.is_leader():
                catch_up(folder, raw.get("loggers", ()), watcher.warn)
            return with_summary(result)
        if folder.config_was_edited():
            raise InputError(
                f"{folder.config_file} has changed since the run began; only "
                f"{', '.join(OPERATIONAL_KEYS)} may. To use it as it is, pass it to jaxrl train"
            )
        folder.refuse_links()
        _keep_the_earlier_result(folder)
        config, groups, devices = stack.enter_context(planned_again(folder, raw))
        loggers = [*loggers, *make_loggers(config.loggers, watcher.warn)]
        stops = stack.enter_context(stop_requests(watcher.stopping, watcher.owns_process))
        launch = describe_launch(config, groups, devices)
        last = folder.read_run()["launches"][-1:]
        before, has_trained = last[0].get("sources", {}) if last else {}, folder.step_reached() > 0
        if edited := own_code.edits(
            before, launch["sources"], folder.path, allow_edits or not has_trained
        ):
            own_code.check_envs([x for group in groups for x in group.members], watcher.warn)
        for change in hardware.differences(last, launch) if has_trained else ():
            watcher.warn(f"{change}; the result may differ from that of an uninterrupted run")
        if edited:
            launch["edited"] = {"modules": edited}
        watcher.began(folder.path, groups, hardware.describe_devices(devices))
        return Execution(folder, config, groups, loggers, watcher, stops).finish(launch, start_over)


def _keep_the_earlier_result(folder: RunFolder) -> None:
    """If there is one, because the run is being made longer."""
    with contextlib.suppress(Damaged):
        if folder.final_result() is None and (earlier := folder.read_result()):
            if all("stopped_at" in x or not x["state_digest"] for x in earlier["members"]):
                raise InputError(
                    f"{folder.path} cannot be made longer, because its members have reached "
                    "stop_at_return or diverged; start a new run from it with init_from"
                )
            folder.stage_policies()


def _final_result(folder: RunFolder) -> Result | None:
    """That of a finished run with nothing to rebuild, which only a lone process does."""
    try:
        result = None if folder.has_new_length else folder.final_result()
    except Damaged:
        return None
    if result is None or jax.distributed.is_initialized():
        return result
    return result if is_intact(folder, result) else None


def _agree_that_it_has_begun(folder: RunFolder, raw: Mapping[str, Any]) -> bool:
    """The leader says, since the others could find the folder that it is just making."""
    if jax.distributed.is_initialized():  # to ask the leader starts JAX
        has_config = folder.has_begun()
        start_backend({"threads": stored_config(folder)["threads"], **raw} if has_config else raw)
    return bool(cluster.from_leader(cluster.is_leader() and folder.has_begun()))
