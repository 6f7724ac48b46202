"""Starts and resumes runs."""

import contextlib
import itertools
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxrl.runs import hardware
from jaxrl.runs.checkpoints import Checkpoints
from jaxrl.runs.config import OPERATIONAL_KEYS, Config, apply_overrides, resolve
from jaxrl.runs.errors import InputError, Interrupted, RunError
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.groups import Group, make_groups
from jaxrl.runs.loggers import Logger, make_logger
from jaxrl.runs.policies import load_policy, save_policy
from jaxrl.runs.scoring import summarize_seeds
from jaxrl.runs.signals import stop_requests
from jaxrl.runs.sources import read_source
from jaxrl.runs.watcher import Watcher

Result = dict[str, Any]


def run(
    config: str | Path | Mapping[str, Any],
    out: str | Path | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    loggers: Sequence[Logger] = (),
    watcher: Watcher | None = None,
) -> Result:
    """Does what `jaxrl train` does, and returns the content of result.json.

    Args:
        config: The name of a preset, the path of a TOML file, or its parsed content.
        out: A new or empty folder; by default a new one under `runs/`.
        overrides: Dotted keys to set, such as `{"agent.gamma": 0.9}`.
        loggers: They get every row of metrics, besides those that the config names.

    Raises:
        ValueError: The config or the folder is not acceptable.
        RuntimeError: Every member diverged, or a file could not be written.
    """
    watcher = watcher or Watcher()
    raw = config if isinstance(config, Mapping) else read_source(config)
    if out is not None:
        RunFolder(out).require_empty()
    with planned(apply_overrides(raw, overrides or {}, watcher.note)) as (resolved, groups, device):
        loggers = [*loggers, *map(make_logger, resolved.loggers)]
        name = "run" if isinstance(config, Mapping) else Path(config).stem
        folder = RunFolder.unused(name) if out is None else RunFolder(out)
        with folder.locked(), stop_requests(watcher.stopping) as stops:
            folder.create(resolved, hardware.describe_setup(device, resolved.deterministic))
            watcher.began(folder.path, groups, hardware.describe_device(device))
            return _Runner(folder, resolved, groups, loggers, watcher, stops).finish()


def resume(
    path: str | Path,
    *,
    platform: str | None = None,
    loggers: Sequence[Logger] = (),
    watcher: Watcher | None = None,
) -> Result:
    """Does what `jaxrl resume` does, and returns the content of result.json."""
    watcher = watcher or Watcher()
    folder = RunFolder.open(path)
    with contextlib.ExitStack() as stack:
        if not folder.result_file.exists():  # a finished run may be read-only
            stack.enter_context(folder.locked())
        result = folder.read_result()
        if result is not None:
            watcher.note(f"{folder.path} has already finished; there is nothing to resume")
            return result
        if folder.config_was_edited():
            raise InputError(
                f"{folder.config_file} has changed since the run began; only "
                f"{', '.join(OPERATIONAL_KEYS)} may. To use it as it is, pass it to jaxrl train"
            )
        raw = folder.read_config() | ({"platform": platform} if platform else {})
        config, groups, device = stack.enter_context(planned(raw))
        loggers = [*loggers, *map(make_logger, config.loggers)]
        stops = stack.enter_context(stop_requests(watcher.stopping))
        setup = hardware.describe_setup(device, config.deterministic)
        for change in hardware.differences(folder.read_run()["launches"][-1:], setup):
            watcher.warn(f"{change}; the result may differ from that of an uninterrupted run")
        folder.record_resume(setup)
        watcher.began(folder.path, groups, hardware.describe_device(device))
        return _Runner(folder, config, groups, loggers, watcher, stops).finish()


@contextlib.contextmanager
def planned(raw: Mapping[str, Any]) -> Iterator[tuple[Config, list[Group], Any]]:
    """Checks everything that can be checked before compiling, and makes the device the default."""
    config, members = resolve(raw)
    device = hardware.select_device(config.platform)
    with jax.default_device(device):
        yield config, make_groups(config, members, device), device


class _Runner:
    """Takes the groups, one after another, from wherever their checkpoints left them."""

    def __init__(
        self,
        folder: RunFolder,
        config: Config,
        groups: Sequence[Group],
        loggers: Sequence[Logger],
        watcher: Watcher,
        stops: list[int],
    ) -> None:
        self.folder, self.config, self.groups = folder, config, groups
        self.loggers, self.watcher, self.stops = loggers, watcher, stops
        self.stores = [Checkpoints(folder.checkpoints, index) for index in range(len(groups))]

    def finish(self) -> Result:
        try:
            return self._finish()
        except KeyboardInterrupt:
            raise Interrupted(signal.SIGINT, self.folder.path, "without saving") from None

    def _finish(self) -> Result:
        members = []
        with contextlib.ExitStack() as stack:
            self._rewind_logs(stack)
            for group, store in zip(self.groups, self.stores, strict=True):
                self._train(group, store)
                self.watcher.working("evaluating")
                members += group.results()
                group.release()
        members.sort(key=lambda member: member["member"])
        if all("error" in member for member in members):
            store = self.stores[0]
            step = store.newest_up_to(self.groups[0].sound_until[0])
            kept = f"the last good checkpoint is {store.path(step)}"
            raise RunError(f"{members[0]['error']}; {kept if step else 'no checkpoint was due'}")
        if self.config.pictures:
            self._draw(next(member["member"] for member in members if "error" not in member))
        result = {
            "env_steps": max(group.step for group in self.groups),
            "compile_seconds": round(sum(group.compile_seconds for group in self.groups), 3),
            "train_seconds": round(sum(group.train_seconds for group in self.groups), 3),
            "members": members,
            "summary": summarize_seeds(members),
        }
        self.folder.write_result(result)
        return self.folder.read_result() or result  # as JSON has it, with lists for tuples

    def _rewind_logs(self, stack: contextlib.ExitStack) -> None:
        """Drops the rows beyond each group's newest whole checkpoint, and opens the loggers."""
        rows = self.folder.read_rows()
        reached: dict[int, int] = {}
        for group, store in zip(self.groups, self.stores, strict=True):
            step = store.newest_whole(self.watcher.warn)
            reached |= {member.index: step for member in group.members}
        history = [row for row in rows if row["step"] <= reached.get(row["member"], 0)]
        self.folder.replace_rows(history)
        for logger in self.loggers:
            logger.start(self.folder.path, self.config.as_dict(), history)
            stack.callback(logger.close)

    def _train(self, group: Group, store: Checkpoints) -> None:
        for step in store.steps()[-1:]:
            group.restore(step, store.load(step))
            if not group.finished:
                self.watcher.note(f"resuming from step {step:,}")
        if group.finished:
            self._save_policies(group)  # a kill may have come between the checkpoint and these
            return
        self._stop_if_asked(group)
        self.watcher.working("compiling")
        group.prepare()
        self._stop_if_asked(group)

        saved_at = time.monotonic()
        for chunk in group.chunks():
            self.folder.append_rows(chunk.rows)
            for logger, row in itertools.product(self.loggers, chunk.rows):
                logger.log(dict(row))
            if sum(len(other.members) for other in self.groups) > 1:
                for member in chunk.diverged:
                    self.watcher.warn(group.describe_failure(member))
            if len(group.failures) == len(group.members):
                return
            self.watcher.advanced(group, chunk.rows)
            stopping = bool(self.stops)  # read once: a signal may arrive at any line
            due = time.monotonic() - saved_at >= self.config.checkpoint_seconds
            if due or stopping or group.finished:
                self._save(group, store)
                saved_at = time.monotonic()
            if stopping and not group.finished:
                self._stop_if_asked(group)

    def _save(self, group: Group, store: Checkpoints) -> None:
        self.folder.sync_rows()
        store.save(group.step, group.snapshot())
        self._save_policies(group)
        # A member that diverged keeps the last checkpoint in which it was sound.
        pinned = {store.newest_up_to(step) for step in set(group.sound_until.tolist())}
        store.prune(self.config.keep_checkpoints, pinned)

    def _save_policies(self, group: Group) -> None:
        for position, member in enumerate(group.members):
            if member.index not in group.failures:
                save_policy(self.folder.policies, member, group.policy(position))

    def _stop_if_asked(self, group: Group) -> None:
        if self.stops:
            raise Interrupted(self.stops[0], self.folder.path, f"at step {group.step:,}")

    def _draw(self, member: int) -> None:
        from jaxrl.runs.animation import save_games
        from jaxrl.runs.plots import plot_runs

        self.watcher.working("drawing")
        try:
            plot_runs([self.folder.path], self.folder.path / "curve.png")
            save_games(load_policy(self.folder.path, member), self.folder.path / "game.gif")
        except Exception as error:  # a user's `render` must not cost them the result
            self.watcher.warn(f"the run's pictures are incomplete: {error}")
