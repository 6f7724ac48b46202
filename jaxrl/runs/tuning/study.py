"""A study in a folder: batches of trials, and then the best settings on fresh seeds."""

import dataclasses
import math
import tempfile
import tomllib
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import optuna
import tomli_w

from jaxrl.runs import hardware
from jaxrl.runs.config.comparison import differences
from jaxrl.runs.config.defaults import DEFAULTS_VERSION
from jaxrl.runs.config.loggers import make_loggers
from jaxrl.runs.config.schema import Config, resolve
from jaxrl.runs.config.sources import read_toml
from jaxrl.runs.errors import InputError, RunError
from jaxrl.runs.execution import Result
from jaxrl.runs.planning import request_devices
from jaxrl.runs.runner import limit_episodes, run
from jaxrl.runs.store.files import names_in, read_if_present, require_local, write_atomically
from jaxrl.runs.store.folder import STUDY_FILE, RunFolder
from jaxrl.runs.store.initial import InitialPolicies
from jaxrl.runs.tuning.race import Entrant, Race
from jaxrl.runs.tuning.ranges import Search
from jaxrl.runs.watcher import Watcher

_NAME = "jaxrl"
_TRIAL_SEEDS = 2
_FRESH_SEEDS = 5

TrialState = optuna.trial.TrialState


@dataclasses.dataclass(frozen=True)
class Finding:
    trial: int
    settings: dict[str, Any]
    config_file: Path
    run_folder: Path  # of those settings on fresh seeds
    result: Result


class Study:
    """Making one checks the config against the folder, and writes nothing.

    The study is saved whole after each batch, whose draws depend only on the seed and on the
    batches before. So a study that was killed repeats one batch, and ends as an unbroken one.
    """

    def __init__(self, raw: Mapping[str, Any], path: Path | None, watcher: Watcher) -> None:
        self._watcher, self.path = watcher, path
        raw = {"seeds": _TRIAL_SEEDS, "devices": "auto"} | dict(raw)
        for key in (key for key in ("sweep", "env_seed", "agent_seed") if raw.get(key, {}) != {}):
            raise InputError(f"{key} cannot be used in tuning, which chooses settings and seeds")
        request_devices(raw)
        self._has_begun = path is not None and self._holds_this_study(path, raw)
        if self._has_begun and path is not None:
            raw["seed"] = read_toml(path / STUDY_FILE)["seed"]
        self._config: Config = resolve(raw)[0]
        limit_episodes(self._config)
        self._raw = raw | {"seed": self._config.seed}
        self._search = Search(self._raw)
        _, fresh = resolve(self._final_config({}))
        make_loggers(self._config.loggers, watcher.warn)  # so that a missing extra is named now
        self._initial = None
        if self._config.init_from:
            source = path / "initial" if self._has_begun and path else self._config.init_from
            self._initial = InitialPolicies.read(Path(source))
            self._initial.check(fresh, watcher.warn)
            for member in self._search.extremes:
                self._initial.check([member], lambda _: None)
        self._devices = hardware.select_devices(self._config.platform, self._config.devices)

    @staticmethod
    def _holds_this_study(path: Path, raw: Mapping[str, Any]) -> bool:
        require_local(path)
        if STUDY_FILE not in names_in(path):
            if (
                set(names_in(path)) - {".lock", "initial", f".{STUDY_FILE}.partial"}
                or path.is_file()
            ):
                raise InputError(f"{path} already exists, and is not a study; choose another --out")
            return False
        stored = read_toml(path / STUDY_FILE)
        differing = differences(stored, raw, DEFAULTS_VERSION)
        if stored.get("search") != tomllib.loads(tomli_w.dumps({"x": raw.get("search", {})}))["x"]:
            differing.append("its [search] differs")
        if differing:
            raise InputError(
                f"{path} holds a study of another config ({'; '.join(differing[:3])}); choose "
                "another --out"
            )
        return True

    def tune(self, trials: int, batch_size: int, name: str) -> Finding:
        """Goes on until there are `trials`. `name` is for a new folder, if none was given."""
        folder = RunFolder(self.path) if self.path else RunFolder.unused(f"{name}-study")
        self.path = path = folder.path
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        with folder.locked():
            if not self._has_begun:
                for file, content in (self._initial.files(10**9) if self._initial else {}).items():
                    write_atomically(path / "initial" / file, content)
                write_atomically(path / STUDY_FILE, tomli_w.dumps(self._raw).encode())
            study = _load(path / "study.db")
            devices = hardware.describe_devices(self._devices)
            self._watcher.note(f"study: {path}, {len(study.trials)} of {trials} trials done")
            self._watcher.note(f"device: {devices}")
            with jax.default_device(self._devices[0]):
                race = Race(self._config, self._devices, self._initial)
                while (left := trials - len(study.trials)) > 0:
                    self._run_a_batch(study, race, min(batch_size, left), batch_size)
                    _save(study, path / "study.db")
            return self._confirm(study, path)

    def _run_a_batch(self, study: optuna.Study, race: Race, size: int, startup: int) -> None:
        first = len(study.trials)
        study.sampler = optuna.samplers.TPESampler(
            seed=zlib.crc32(f"{self._config.seed} {first}".encode()),
            n_startup_trials=startup,
            constant_liar=True,  # or a batch's trials would all be drawn to one place
        )
        trials, entrants = [], []
        for _ in range(size):
            trial = study.ask(self._search.distributions)
            try:
                settings = self._search.settings(trial.params)
                entrants.append(Entrant(resolve(self._search.config(settings))[1]))
                trials.append(trial)
            except InputError as error:  # settings that are each allowed, but not together
                self._watcher.warn(f"trial {trial.number} is left out: {error}")
                study.tell(trial, state=TrialState.PRUNED)
        span = f"trials {first} to {first + size - 1}"
        race.run(entrants, lambda n, step: self._watcher.working(f"{span}: {n} to step {step:,}"))
        for trial, entrant in zip(trials, entrants, strict=True):
            for step, value in entrant.returns.items():
                trial.report(value, step)
            if entrant.has_finished:
                trial.set_user_attr("merit", entrant.merit)
                study.tell(trial, entrant.merit[0])
            else:  # not as failed, which the sampler would ignore, and so draw again
                study.tell(trial, state=TrialState.PRUNED)
            if entrant.refusal:
                self._watcher.warn(f"trial {trial.number} is left out: {entrant.refusal}")
            else:
                self._watcher.note(self._describe(trial, entrant))

    def _describe(self, trial: optuna.Trial, entrant: Entrant) -> str:
        step, value = list(entrant.returns.items())[-1]
        outcome = "diverged" if math.isnan(value) else f"return {value:.2f}"
        outcome += f", stopped at step {step:,}" * (not entrant.has_finished)
        settings = self._search.settings(trial.params).items()
        spelt = (f"{key}={x:.4g}" if isinstance(x, float) else f"{key}={x}" for key, x in settings)
        return f"trial {trial.number}: {outcome} ({', '.join(spelt)})"

    def _final_config(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """On the seeds after those of the trials."""
        config = self._config
        assert isinstance(config.seed, int)
        seeds: dict[str, Any] = {"seed": config.seed + config.seeds}
        seeds["seeds"] = max(config.seeds, _FRESH_SEEDS)
        # A number of devices that suits a batch need not divide these seeds.
        seeds |= {"devices": "auto"} if config.devices != 1 else {}
        tables = self._search.config(settings).items()
        return {key: value for key, value in tables if value != {}} | seeds

    def _confirm(self, study: optuna.Study, path: Path) -> Finding:
        finished = study.get_trials(states=[TrialState.COMPLETE])
        if not finished:
            raise RunError("no trial reached its end; narrow the ranges in [search]")
        best = max(finished, key=lambda trial: tuple(trial.user_attrs["merit"]))
        settings = self._search.settings(best.params)
        config = self._final_config(settings)
        out = RunFolder(path / f"trial-{best.number}")
        if self._initial:
            config["init_from"] = str((path / "initial").resolve())
        write_atomically(path / "best.toml", tomli_w.dumps(config).encode())
        self._watcher.note(f"trial {best.number} is the best, and now trains on fresh seeds")
        if self._initial and out.has_begun():  # the study may have moved since
            config["init_from"] = out.read_config()["init_from"]
        result = run(config, out.path, watcher=self._watcher, resume=True)
        return Finding(best.number, settings, path / "best.toml", out.path, result)


def _load(file: Path) -> optuna.Study:
    """Into memory. SQLite only ever sees a local copy, so the folder needs none of its locks."""
    memory = optuna.storages.InMemoryStorage()
    if (content := read_if_present(file)) is None:
        return optuna.create_study(storage=memory, study_name=_NAME, direction="maximize")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "copy").write_bytes(content)
        try:
            url = f"sqlite:///{scratch}/copy"
            optuna.copy_study(from_study_name=_NAME, from_storage=url, to_storage=memory)
        except Exception as error:  # Optuna and SQLAlchemy each have their own
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"cannot load {file} ({cause}); restore it, or remove it to start the study over"
            ) from error
    return optuna.load_study(study_name=_NAME, storage=memory)


def _save(study: optuna.Study, file: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        url = f"sqlite:///{scratch}/copy"
        copy = optuna.create_study(storage=url, study_name=_NAME, direction="maximize")
        copy.add_trials(study.trials)
        write_atomically(file, Path(scratch, "copy").read_bytes())
