"""Starts and resumes runs."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxrl._checks.fields import Steps, check
from jaxrl.agents import Agent
from jaxrl.core.host import HOST_OPERATIONAL_KEYS
from jaxrl.runs import cluster, hardware, own_code
from jaxrl.runs.config.comparison import differences
from jaxrl.runs.config.parts import describe_agent
from jaxrl.runs.config.plan import Plan, limit_episodes, planned, start_backend
from jaxrl.runs.config.schema import OPERATIONAL_KEYS, apply_overrides, is_on_host
from jaxrl.runs.config.sources import read_source
from jaxrl.runs.errors import Damaged, InputError, as_input_error
from jaxrl.runs.listeners import Watcher, checked_loggers, make_loggers
from jaxrl.runs.loop import Loop, Start
from jaxrl.runs.origin import Origin
from jaxrl.runs.recovery import Recovery, is_intact
from jaxrl.runs.reports.loggers import Logger
from jaxrl.runs.store.folder import RunFolder
from jaxrl.runs.store.lengths import legs_with_length
from jaxrl.runs.store.migrations import with_current_summary
from jaxrl.runs.store.recorded import COPY
from jaxrl.runs.store.results import Result
from jaxrl.runs.tracking.tracker import catch_up
from jaxrl.runs.trainers import Trainers
from jaxrl.runs.trust import opening, trusting
from jaxrl.training import processes
from jaxrl.training.recipe import Leg


@dataclasses.dataclass(frozen=True)
class _Options:
    """What a caller gives besides the config."""

    loggers: Sequence[Logger]
    watcher: Watcher
    start_over: bool
    allow_edits: bool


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
    options = _Options(checked_loggers(loggers), watcher, start_over, allow_edits)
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
                return _resume(folder, _same_config(folder, raw), folder.legs(), options)
        return _start(Origin(config), raw, out, options)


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
    options = _Options(checked_loggers(loggers), watcher or Watcher(), start_over, allow_edits)
    changes = {key: x for key, x in (("platform", platform), ("devices", devices)) if x is not None}
    folder = RunFolder.open(path)
    legs = folder.legs()
    if total_steps is not None:
        with as_input_error():
            legs = legs_with_length(folder, check("total_steps", Steps, total_steps))
    with trusting(trust), opening(folder.path):
        return _resume(folder, folder.config_to_resume() | changes, legs, options)


def _start(
    origin: Origin, raw: Mapping[str, Any], out: str | Path | None, options: _Options
) -> Result:
    warn = options.watcher.warn
    if out is not None and cluster.is_leader():
        RunFolder(out).require_empty()
    defaults, initial = origin.defaults_version(), origin.initial_policies(raw)
    recorded = origin.recorded(raw)
    with planned(raw, defaults) as plan, contextlib.ExitStack() as stack:
        with own_code.blaming_faulty_envs(plan.members):
            trainers = Trainers(plan, lambda: initial, lambda: recorded)
        limit_episodes(plan.config)
        if initial is not None:
            initial.require_one_each(len(plan.members))
            for group in plan.groups:
                initial.check(group.members, warn)
        files = initial.files(len(plan.members)) if initial else {}
        if recorded is not None:
            files[COPY] = recorded.content
            for group in plan.groups:
                recorded.check(group.members[0].agent)
        loggers = [*options.loggers, *make_loggers(plan.loggers, warn)]
        folder = RunFolder(out or "DIR")  # other processes only name it, if they are stopped
        if cluster.is_leader():
            own_code.check_envs(plan.members, warn)
            own_code.remember(plan.members, plan.loggers)
            if out is None:
                is_named = not isinstance(origin.source, Mapping)
                folder = RunFolder.unused(Path(origin.source).stem if is_named else "run")
            stack.enter_context(folder.locked())
            folder.create(plan, defaults, files)
        return Loop(folder, plan, trainers, loggers, options.watcher).run()


def _resume(folder: RunFolder, raw: dict[str, Any], legs: list[Leg], options: _Options) -> Result:
    watcher, keeps_length = options.watcher, legs == folder.legs()
    with contextlib.ExitStack() as stack:
        result = _intact_result(folder) if keeps_length else None
        if result is None and cluster.is_leader():
            stack.enter_context(folder.locked())  # not before: a finished run may be read-only
            if keeps_length:  # the process that had the lock may have gone on since
                result, legs = _intact_result(folder), folder.legs()
        if result is not None:
            watcher.note(f"{folder.path} has already finished; there is nothing to resume")
            if cluster.is_leader():
                catch_up(folder, raw.get("loggers", ()), watcher.warn)
            return with_current_summary(result)
        _require_resumable(folder, legs[-1].total)
        plan = stack.enter_context(planned(raw, folder.defaults_version(), legs))
        trainers = Trainers.of_run(plan, folder)
        loggers = [*options.loggers, *make_loggers(plan.loggers, watcher.warn)]
        edited = _note_changes(folder, plan, options)

        def recover() -> Start:
            recovery = Recovery(folder, plan, trainers, start_over=options.start_over)
            steps = [position.step for position in recovery.positions]
            edits = {"modules": edited, "step": max(steps), "group_steps": steps}
            folder.record_resume(plan.setup | ({"edited": edits} if edited else {}), legs)
            return Start(recovery.positions, recovery.repair(watcher.warn), recovery.had_finished)

        return with_current_summary(Loop(folder, plan, trainers, loggers, watcher).run(recover))


def _same_config(folder: RunFolder, given: Mapping[str, Any]) -> dict[str, Any]:
    """The run's config with the operational keys of `given`, which must otherwise be the same."""
    changes = {key: given[key] for key in OPERATIONAL_KEYS if key in given}
    if changes.get("devices") == "auto":  # it has been settled, and others would give other bits
        del changes["devices"]
    raw = folder.config_to_resume() | changes
    if is_on_host(raw):
        own = given.get("env", {})
        raw["env"] |= {key: own[key] for key in HOST_OPERATIONAL_KEYS if key in own}
    start_backend(raw)
    if given.get("total_steps") in folder.totals()[1:]:
        given = {**given, "total_steps": raw["total_steps"]}
    if differing := differences(raw, given, folder.defaults_version()):
        raise InputError(
            f"{folder.path} holds a run of another config ({'; '.join(differing[:3])}); choose "
            "another --out, or continue it as it is with jaxrl resume"
        )
    return raw


def _require_resumable(folder: RunFolder, total_steps: int) -> None:
    if folder.config_was_edited():
        raise InputError(
            f"{folder.config_file} has changed since the run began; only "
            f"{', '.join(OPERATIONAL_KEYS)} may. To use it as it is, pass it to jaxrl train"
        )
    folder.refuse_links()
    with contextlib.suppress(Damaged):
        earlier = folder.read_result() if folder.has_earlier_result(total_steps) else None
        if earlier and all("stopped_at" in x or not x["state_digest"] for x in earlier["members"]):
            raise InputError(
                f"{folder.path} cannot be made longer, because its members have reached "
                "stop_at_return or diverged; start a new run from it with init_from"
            )


def _note_changes(folder: RunFolder, plan: Plan, options: _Options) -> list[str]:
    """Warns of another set-up than the last. Returns the user's modules that were edited since."""
    last, has_trained = folder.read_run()["launches"][-1:], folder.step_reached() > 0
    before, are_allowed = last[0].get("sources", {}) if last else {}, options.allow_edits
    edited = own_code.edits(
        before, plan.setup["sources"], folder.path, are_allowed=are_allowed or not has_trained
    )
    if edited:
        own_code.check_envs(plan.members, options.watcher.warn)
    if has_trained:
        for change in hardware.differences(last, plan.setup):
            warning = f"{change}; the result may differ from that of an uninterrupted run"
            options.watcher.warn(warning)
    return edited


def _intact_result(folder: RunFolder) -> Result | None:
    """That of a finished run with nothing to rebuild, which only a lone process does."""
    try:
        result = folder.final_result()
    except Damaged:
        return None
    if result is None or jax.distributed.is_initialized():
        return result
    return result if is_intact(folder, result) else None


def _agree_that_it_has_begun(folder: RunFolder, raw: Mapping[str, Any]) -> bool:
    """The leader says, since the others could find the folder that it is just making."""
    if jax.distributed.is_initialized():  # to ask the leader starts JAX
        threads = {"threads": folder.config_to_resume()["threads"]} if folder.has_begun() else {}
        start_backend({**threads, **raw})
    return bool(processes.from_leader(cluster.is_leader() and folder.has_begun()))
