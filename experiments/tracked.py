"""Reads back what the trackers' own clients have stored."""

import collections
import dataclasses
import json
import struct

_BLOCK, _HEADER = 32_768, 7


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


def _records(content):
    """Of a `.wandb` file, which is a log in LevelDB's format behind a header of its own."""
    position, pieces = _HEADER, b""
    while position < len(content):
        if -position % _BLOCK < _HEADER:
            position += -position % _BLOCK
        _, size, kind = struct.unpack_from("<IHB", content, position)
        position += _HEADER + size
        pieces += content[position - size : position]
        if kind in (1, 4):  # a whole record, or the last piece of one
            yield pieces
            pieces = b""


def from_wandb(folder):
    from wandb.proto.wandb_internal_pb2 import Record

    def values(items):
        return {x.key or ".".join(x.nested_key): json.loads(x.value_json) for x in items}

    members = {}
    for file in folder.glob("wandb/offline-run-*/*.wandb"):
        run = Tracked(games=len(list(file.parent.rglob("*.gif"))))
        for record in map(Record.FromString, _records(file.read_bytes())):
            run.config |= values(record.run.config.update)
            run.scores |= values(record.summary.update)
            for name, value in values(record.history.item).items():
                if not name.startswith("_"):
                    run.series[name].append((record.history.step.num, value))
        assert members.setdefault(run.config["member"], run) is run, "a member has two runs"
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
