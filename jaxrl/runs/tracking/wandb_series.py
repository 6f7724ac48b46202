"""One member's run in Weights & Biases.

Each launch writes a segment: a folder with a `.wandb` log. `wandb sync` appends an offline segment
to what the server has, and renumbers a step that is not past the last. So a segment must hold only
the steps that no earlier one does.
"""

import contextlib
import json
import os
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxrl.runs.store.files import read_if_present, set_link_aside, write_json
from jaxrl.runs.tracking.series import PROJECT, Figures, Series

_BLOCK, _HEADER = 32_768, 7
_LAST_PIECES = (1, 4)  # the kinds of a whole record, and of the end of one that spans blocks


class WandbSeries(Series):
    def __init__(self, folder: Path, plan: Mapping[str, Any], member: int) -> None:
        import wandb

        super().__init__(folder, plan, member)
        root = Path(os.environ.get("WANDB_DIR", folder))
        if root == folder:
            for name in ("wandb", ".wandb"):
                set_link_aside(folder / name)
        # A sweep has made one run for this trial, and reads its scores there.
        given = plan.get("given", {}) if member == 0 else {}
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            dir=root,
            id=given.get("id", self.identity),
            group=os.environ.get("WANDB_RUN_GROUP", self.group),
            name=self.name,
            config=_nested(self.settings) | _sweep_parameters(given),
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(console="off", sweep_id=given.get("sweep")),
        )
        self._segment = Path(self._run.dir).parent
        self._place = {"id": self._run.id, "entity": self._run.entity, "project": self._run.project}
        # It outlasts segments that were synced and then cleaned away.
        self._note = folder / "trackers" / f"wandb-{self.identity}.json"
        self._next_step = self._run.step  # offline, W&B does not know it
        if self._run.offline:
            self._next_step = max([self._noted_step(), *self._earlier_segments().values()])
        if plan.get("copy_of") and root == folder:
            self._set_the_originals_aside(f"{plan['copy_of']}-{member}")

    def log(self, steps: Mapping[int, Figures]) -> None:
        for step, figures in steps.items():
            if step >= self._next_step:
                self._run.log(dict(figures), step=step, commit=True)
                self._next_step = step + 1

    def conclude(self, step: int, scores: Figures, game: Path | None) -> None:
        import wandb

        self._run.summary.update(dict(scores))
        if game is not None:
            self._run.summary["game"] = wandb.Video(str(game), format="gif")

    def close(self, has_finished: bool) -> None:
        is_offline, is_disabled = self._run.offline, self._run.disabled
        self._run.finish(exit_code=int(self.has_failed or not has_finished))
        if is_disabled:
            return
        write_json(self._note, self._place | {"next_step": self._next_step})
        if not is_offline:  # the server now has their steps, which a sync would add again
            for log in self._earlier_segments():
                if not log.parent.is_symlink():
                    with contextlib.suppress(FileExistsError):
                        log.with_suffix(".wandb.synced").touch(exist_ok=False)

    def _is_here(self, entity: str, project: str) -> bool:
        """Offline, a run has no entity unless the user names one."""
        is_another_entity = entity and self._place["entity"] and entity != self._place["entity"]
        return project == self._place["project"] and not is_another_entity

    def _noted_step(self) -> int:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            note = json.loads(read_if_present(self._note) or b"")
            if note["id"] == self._place["id"] and self._is_here(note["entity"], note["project"]):
                return int(note["next_step"])
        return 0

    def _earlier_segments(self) -> dict[Path, int]:
        """The log of each, and the step after its last. A sender that was killed left no note."""
        found = {}
        for log in self._segment.parent.glob(f"*run-*/run-{self._place['id']}.wandb"):
            if log.parent == self._segment:
                continue
            is_here, end = False, 0
            for record in read_records(log):
                if record.HasField("run") and record.run.project:
                    is_here = self._is_here(record.run.entity, record.run.project)
                elif record.HasField("history"):
                    end = max(end, record.history.step.num + 1)
            if is_here:
                found[log] = end
        return found

    def _set_the_originals_aside(self, identity: str) -> None:
        """Synced from both folders, the original's history would count twice."""
        aside = self._segment.parent / "copied"
        for log in list(self._segment.parent.glob(f"*run-*/run-{identity}.wandb")):
            set_link_aside(aside)
            aside.mkdir(exist_ok=True)
            log.parent.rename(aside / log.parent.name)


def read_records(log: Path) -> Iterator[Any]:
    """Of a `.wandb` file: LevelDB's log format, behind a header. A torn end is left out."""
    from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

    content, position, pieces = log.read_bytes(), _HEADER, b""
    while position + _HEADER <= len(content):
        if 0 < (rest := -position % _BLOCK) < _HEADER:
            position += rest
            continue
        _, size, kind = struct.unpack_from("<IHB", content, position)
        position += _HEADER + size
        if position > len(content):
            return
        pieces += content[position - size : position]
        if kind in _LAST_PIECES:
            yield Record.FromString(pieces)
            pieces = b""


def _nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """W&B allows no dot in a key, and shows a nested one as `agent.gamma` itself."""
    config: dict[str, Any] = {}
    for key, value in settings.items():
        table, dot, option = key.partition(".")
        if dot:
            config.setdefault(table, {})[option.replace(".", "_")] = value
        else:
            config[key] = value
    return config


def _sweep_parameters(given: Mapping[str, Any]) -> dict[str, Any]:
    if not given.get("parameters"):
        return {}
    from wandb.sdk.lib.config_util import dict_from_config_file

    return dict_from_config_file(given["parameters"]) or {}
