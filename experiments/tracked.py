"""Reads back what the trackers' own clients have stored."""

import collections
import dataclasses
import json
import struct

from jaxrl.runs.config.schema import flatten_keys

_BLOCK, _HEADER = 32_768, 7
_LAST_PIECES = (1, 4)  # the kinds of a whole record, and of the end of one that spans blocks


@dataclasses.dataclass
class Tracked:
    """One member's run."""

    config: dict = dataclasses.field(default_factory=dict)
    series: dict = dataclasses.field(default_factory=lambda: collections.defaultdict(list))
    scores: dict = dataclasses.field(default_factory=dict)
    games: int = 0

    def untimed(self):
        """All that two runs of one config must agree on."""
        return [
            {name: x for name, x in part.items() if "second" not in name and name[0] != "_"}
            for part in (self.series, self.scores)
        ]


def read_records(log):
    """Of a `.wandb` file, for which W&B has no reader: LevelDB's log format, behind a header."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, position, pieces = log.read_bytes(), _HEADER, b""
    while position + _HEADER <= len(content):
        if 0 < (rest := -position % _BLOCK) < _HEADER:
            position += rest
            continue
        _, size, kind = struct.unpack_from("<IHB", content, position)
        position += _HEADER + size
        pieces += content[position - size : position]
        if kind in _LAST_PIECES:
            yield Record.FromString(pieces)
            pieces = b""


def from_wandb(folder):
    """Appends the offline segments of a run in the order of their starts, as `wandb sync` does."""

    def values(items):
        return {x.key or ".".join(x.nested_key): json.loads(x.value_json) for x in items}

    def start(file):
        return next(
            x.run.start_time.ToNanoseconds() for x in read_records(file) if x.HasField("run")
        )

    runs = collections.defaultdict(Tracked)
    for file in sorted(folder.glob("wandb/offline-run-*/*.wandb"), key=start):
        run = runs[file.name]
        run.games = len(list(file.parent.rglob("*.gif"))) or run.games
        for record in read_records(file):
            run.config |= flatten_keys(values(record.run.config.update))
            run.scores |= values(record.summary.update)
            for name, value in values(record.history.item).items():
                if not name.startswith("_"):
                    run.series[name].append((record.history.step.num, value))
    members = {run.config["member"]: run for run in runs.values()}
    assert len(members) == len(runs), "a member has two runs"
    return members


def from_mlflow(folder):
    import mlflow

    client, members = mlflow.MlflowClient(), {}
    experiment = client.get_experiment_by_name("jaxrl").experiment_id
    for found in client.search_runs([experiment], f"tags.`jaxrl.run` = '{folder.name}'"):
        config = {
            key: json.loads(x) if x[0].isdigit() else x for key, x in found.data.params.items()
        }
        run = Tracked(config, games=len(client.list_artifacts(found.info.run_id)))
        for name, value in found.data.metrics.items():
            if name.startswith(("final/", "best/")):
                run.scores[name] = value
            else:
                points = client.get_metric_history(found.info.run_id, name)
                run.series[name] = sorted((point.step, point.value) for point in points)
        assert members.setdefault(config["member"], run) is run, "a member has two runs"
    return members
