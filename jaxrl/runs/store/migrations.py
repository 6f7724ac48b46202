"""All that is known of older run folders. Everything else reads only the current format.

Formats 1 and 2 kept their checkpoints with Orbax, and format 1 laid some arrays out otherwise.
"""

import contextlib
import hashlib
import math
import re
import shutil
import textwrap
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl._trees import named_leaves, replace_leaves
from jaxrl.runs.errors import InputError, unreadable
from jaxrl.runs.store.files import names_in
from jaxrl.runs.store.log import LogCopy, Row, is_evaluation
from jaxrl.runs.store.results import Result
from jaxrl.runs.summary import summarize_seeds
from jaxrl.statistics.metrics import Tally
from jaxrl.statistics.moments import Moments
from jaxrl.training.arrays import Arrays, digest, on_host, to_arrays
from jaxrl.training.loop import Progress
from jaxrl.training.members import Status
from jaxrl.training.population import METRICS
from jaxrl.training.trainer import Snapshot, Trainer

FORMAT_VERSION = 3

_REWARD_WRAPPERS = {"clip-reward", "scale-reward"}
_MEANS = "tally.means."
_FORMAT_1_MEANS = (
    *("step_reward", "action_frequencies", "loss", "mean_q", "entropy", "kl"),
    *("policy_loss", "value_loss"),
    *("value_replay_loss", "pixel_control_loss", "reward_prediction_loss"),
)


def require_format(version: Any, path: Path) -> None:
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path} has no valid format_version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, but this jaxrl reads up to version "
            f"{FORMAT_VERSION}; upgrade jaxrl to open it"
        )


def migrate_run(run: dict[str, Any]) -> dict[str, Any]:
    """The content of run.json. A launch without `threads` had one for each core that it names."""
    for launch in run["launches"]:
        hardware = launch.get("hardware", {})
        if found := re.fullmatch(r"(.*), (\d+) cores?(\).*)", hardware.get("device", "")):
            hardware |= {"device": found[1] + found[3], "threads": int(found[2])}
    return run | {"defaults_version": run.get("defaults_version", 1)}


def records_saves(run: dict[str, Any]) -> bool:
    """Version 0.1.0 did not, so its rows may be all that is left of a checkpoint."""
    return bool(run["defaults_version"] > 1)


def migrate_result(result: Result, read_config: Callable[[], dict[str, Any]]) -> Result:
    """The content of result.json. Version 0.1.0 named no error beside a missing score."""
    for entry in result["members"]:
        if entry["eval_return_mean"] is None:
            entry.setdefault("error", f"member {entry['member']} has no finite score")
    if "total_steps" not in result:
        result["total_steps"] = read_config().get("total_steps", 0)
    return result


def with_current_summary(result: Result) -> Result:
    """The stored one may have the intervals of a bootstrap."""
    return result | {"summary": summarize_seeds(result["members"])}


def lacks_task_returns(config: dict[str, Any], rows: Iterable[Row]) -> bool:
    """Under a wrapper that changes the reward, version 0.1.0 kept only the wrapped returns."""
    wrappers = {x.get("name") for x in config.get("env", {}).get("wrappers", ())}
    has_own = any("episode_task_return" in x or "eval_task_return_mean" in x for x in rows)
    return bool(wrappers & _REWARD_WRAPPERS) and not has_own


def remove_leftovers(run: Path) -> None:
    """What format 2 kept until a run had its result, and saves that Orbax never finished."""
    unfinished = run.glob("checkpoints/*.orbax-checkpoint-tmp*")
    for path in (run / "longer", run / "group-results", *unfinished):
        shutil.rmtree(path, ignore_errors=True)


def is_old_checkpoint(path: Path) -> bool:
    names = names_in(path)
    return "state.npz" not in names and any(name.endswith("_METADATA") for name in names)


def read_checkpoint(
    path: Path, step: int, trainer: Trainer, logged: Sequence[Row]
) -> tuple[Snapshot, list[Row]]:
    """An old checkpoint, and its rows. Format 1 held none, and takes them from those `logged`.

    Raises:
        RunError: It cannot be read.
        ValueError: It is not one of the members of `trainer`, which only lends their shapes.
    """
    arrays = _read_with_orbax(path)
    if arrays.pop("checksum").tobytes().hex() != _checksum(arrays):
        raise unreadable(path, "its checksum differs")
    if int(arrays.pop("format_version", 1)) == 1:
        arrays = from_format_1(arrays, trainer.population.shapes)
    rows = [row for row in logged if row["step"] <= step]
    if "log" in arrays:
        rows = LogCopy.rows_of(arrays.pop("log").tobytes())
    last = {is_evaluation(row): row["step"] for row in rows}
    seconds = float(arrays.pop("train_seconds")), float(arrays.pop("compile_seconds"))
    statuses = _take_statuses(arrays)
    _complete(statuses, on_host(trainer.population.shapes, arrays, METRICS), trainer)
    return Snapshot(step, arrays, statuses, last.get(False, 0), last.get(True, 0), *seconds), rows


def _read_with_orbax(path: Path) -> Arrays:
    import orbax.checkpoint as orbax

    # This process reads whole arrays by itself, and must not wait for the others.
    process = jax.process_index()
    alone = orbax.options.MultiprocessingOptions(primary_host=process, active_processes={process})
    handler = orbax.PyTreeCheckpointHandler(use_ocdbt=False, multiprocessing_options=alone)
    try:
        with contextlib.closing(
            orbax.Checkpointer(handler, multiprocessing_options=alone)
        ) as reader:
            stored = reader.restore(path.absolute())
    except MemoryError:
        raise
    except Exception as error:  # it fails alike on a torn file and on one that is out of reach
        raise unreadable(path, textwrap.shorten(str(error), 80, placeholder="...")) from error
    return {name: np.asarray(array) for name, array in stored.items()}


def _checksum(arrays: Arrays) -> str:
    if "format_version" not in arrays:
        return digest(arrays)
    state, members = _under("state.", arrays), len(arrays["finite_until"])
    parts = [state] if members == 1 else [_at(state, member) for member in range(members)]
    parts.append({name: x for name, x in arrays.items() if not name.startswith("state.")})
    return hashlib.sha256("".join(map(digest, parts)).encode()).hexdigest()


def _take_statuses(arrays: Arrays) -> list[Status]:
    statuses = [Status(finite_until=int(step)) for step in arrays.pop("finite_until")]
    best = _under("best.", arrays)
    for name in best:
        del arrays[f"best.{name}"]
    for position in np.flatnonzero(best.get("steps", ())).tolist():
        status, own = statuses[position], _at(best, position)
        status.best_step, status.best_return = int(own["steps"]), float(own["returns"])
        status.best_weights = _under("weights.", own)
        if stopped := own["digests"].tobytes().decode().strip():
            status.final_digest, status.weights = stopped, status.best_weights
    return statuses


def _complete(statuses: list[Status], progress: Progress, trainer: Trainer) -> None:
    """An old checkpoint had a member's last weights and its divergence only in the state."""
    weights = trainer.members[0].agent.weights(progress.state)
    whole = weights, progress.diverged, progress.finite_iterations
    for position, status in enumerate(statuses):
        own, diverged, finite = trainer.population.member(whole, position)
        if status.is_training and diverged:
            status.diverged_at = trainer.timetable.step_of_divergence(int(finite))
        elif status.is_training:
            status.weights = to_arrays(own)


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}


def _at(arrays: Arrays, member: int) -> Arrays:
    return {name: np.asarray(array[member]) for name, array in arrays.items()}


def _name_the_means(arrays: Arrays, shapes: Progress) -> Arrays:
    """Format 1 kept the means since the last row in one vector, in the order of their names."""
    means = tuple(
        (name, shape)
        for name, shape in shapes.tally.shapes
        if name in _FORMAT_1_MEANS
        or (name.startswith("episode_") and name != "episode_task_return")
    )
    rest = {name: array for name, array in arrays.items() if not name.startswith(_MEANS)}
    parts = {name: arrays[_MEANS + name] for name in named_leaves(Moments.empty())}
    if parts["count.low"].shape[-1] != sum(math.prod(shape) for _, shape in means):
        return rest  # the environment reports other totals now, so the entries cannot be told apart
    tally = Tally(replace_leaves(Moments.empty(), parts), {}, means)
    return rest | named_leaves({"tally": tally.unpacked()})


def from_format_1(arrays: Arrays, shapes: Progress) -> Arrays:
    renamed = {re.sub("^sound_", "finite_", name): array for name, array in arrays.items()}
    if shapes.state.monitor.task_returns is not None:  # not known for the running episodes
        unknown = np.full_like(arrays["state.monitor.episodes.returns"], np.nan)
        renamed["state.monitor.task_returns"] = unknown
    return _name_the_means(renamed, shapes)
