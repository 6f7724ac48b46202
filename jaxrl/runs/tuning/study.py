"""A study in a folder: batches of trials, and then the best settings on fresh seeds."""

import dataclasses
import math
import tempfile
import tomllib
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import optuna
import tomli_w

from jaxrl.runs import backend, hardware, own_code
from jaxrl.runs.config.comparison import differences
from jaxrl.runs.config.defaults import DEFAULTS_VERSION
from jaxrl.runs.config.plan import limit_episodes, make_recipe, start_backend
from jaxrl.runs.config.resolution import resolve
from jaxrl.runs.config.schema import MAX_MEMBERS, Config, apply_overrides
from jaxrl.runs.config.sources import read_toml
from jaxrl.runs.errors import InputError, RunError
from jaxrl.runs.fingerprints import fingerprint
from jaxrl.runs.listeners import Watcher, make_loggers
from jaxrl.runs.runner import run
from jaxrl.runs.store.files import names_in, read_if_present, require_local, write_atomically
from jaxrl.runs.store.folder import STUDY_FILE, RunFolder
from jaxrl.runs.store.initial import InitialPolicies
from jaxrl.runs.store.results import Result
from jaxrl.runs.store.study_record import FILE as RECORD_FILE
from jaxrl.runs.store.study_record import StudyRecord
from jaxrl.runs.trust import opening
from jaxrl.runs.tuning.race import Entrant, Race
from jaxrl.runs.tuning.ranges import Search

_NAME = "jaxrl"
_TRIAL_SEEDS = 2
_FRESH_SEEDS = 5

TrialState = optuna.trial.TrialState


@dataclasses.dataclass(frozen=True)
class Finding:
    trial: int
    settings: dict[str, Any]
    config_file: Path | None  # `None` if no trial could be ranked
    run_folder: Path  # of those settings on fresh seeds
    result: Result


class Study:
    """Making one checks the config against the folder, and writes nothing.

    The study is saved whole after each batch, whose draws depend only on the seed and on the
    batches before. So a study that was killed repeats one batch, and ends as an unbroken one.
    """

    def __init__(
        self,
        raw: Mapping[str, Any],
        path: Path | None,
        watcher: Watcher,
        *,
        allow_edits: bool = False,
    ) -> None:
        self._watcher, self.path = watcher, path
        raw = {"seeds": _TRIAL_SEEDS, "devices": "auto"} | dict(raw)
        for key in ("sweep", "env_seed", "agent_seed"):
            if raw.get(key, {}) != {}:
                raise InputError(
                    f"{key} cannot be used in tuning, which chooses settings and seeds"
                )
        start_backend(raw)
        begun = path if path is not None and _holds_a_study(path) else None
        self._has_begun = begun is not None
        self._record = StudyRecord.read(begun) if begun else StudyRecord(DEFAULTS_VERSION)
        defaults = self._record.defaults_version
        self._search = search = Search(raw, defaults)
        if begun:
            search.set_seed(_require_same(begun, raw, search.example, defaults))
        self._config: Config = search.resolve(search.example)[0]
        limit_episodes(self._config.as_dict())
        search.set_seed(self._config.seed)
        self._raw = raw | {"seed": self._config.seed}
        _, fresh = resolve(self._final_config(search.example), defaults)
        make_loggers(self._config.loggers, watcher.warn)  # so that a missing extra is named now

        self._sources = fingerprint(member.tables for member in search.extremes)
        is_allowed = allow_edits or not (begun and (begun / "study.db").exists())
        edited = own_code.edits(
            self._record.sources, self._sources, begun or Path(), are_allowed=is_allowed
        )
        self._allow_edits = allow_edits
        if edited or not begun:
            own_code.check_envs(search.extremes, watcher.warn)
        if self._config.replay_from:
            raise InputError("replay_from cannot be tuned with; try settings with train --sweep")
        self._initial = None
        if self._config.init_from:
            source = begun / "initial" if begun else Path(self._config.init_from)
            self._initial = InitialPolicies.read(source)
            if not begun:
                self._initial.require_one_each(len(fresh))
                self._initial.check(fresh, watcher.warn)
                for member in search.extremes:
                    self._initial.check([member], lambda _: None)
        self._devices = hardware.select_devices(self._config.platform, self._config.devices)

    def tune(self, trials: int, batch_size: int, name: str) -> Finding:
        """Goes on until there are `trials`. `name` is for a new folder, if none was given."""
        if (members := min(trials, batch_size) * self._config.seeds) > MAX_MEMBERS:
            raise InputError(f"--batch × seeds must be at most {MAX_MEMBERS:,}, got {members:,}")
        folder = RunFolder(self.path) if self.path else RunFolder.unused(f"{name}-study")
        self.path = path = folder.path
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        with folder.locked():
            own_code.remember(self._search.extremes, self._config.loggers)
            study = _load(path / "study.db")
            self._note_sources(path, len(study.trials))
            if not self._has_begun:
                for file, content in (self._initial.files(10**9) if self._initial else {}).items():
                    write_atomically(path / "initial" / file, content)
                write_atomically(path / STUDY_FILE, tomli_w.dumps(self._raw).encode())
            devices = hardware.describe_devices(self._devices)
            self._watcher.note(f"study: {path}, {len(study.trials)} of {trials} trials done")
            self._watcher.note(f"device: {devices}")
            with backend.computing_on(self._devices[0]):
                race = Race(make_recipe(self._config), self._devices, self._initial)
                while (left := trials - len(study.trials)) > 0:
                    self._run_a_batch(study, race, min(batch_size, left), batch_size)
                    _save(study, path / "study.db")
            return self._confirm(study, path)

    def _note_sources(self, path: Path, trials_done: int) -> None:
        record = self._record
        if self._has_begun and record.sources == self._sources:
            return
        edits = [trials_done] if record.sources and trials_done else []
        StudyRecord(record.defaults_version, self._sources, record.edited_at_trials + edits).write(
            path
        )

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
                entrants.append(Entrant(self._search.resolve(settings)[1]))
                trials.append(trial)
            except InputError as error:  # settings that are each allowed, but not together
                self._watcher.warn(f"trial {trial.number} is left out: {error}")
                study.tell(trial, state=TrialState.PRUNED)
        span = f"trials {first} to {first + size - 1}"
        race.run(entrants, lambda n, step: self._watcher.working(f"{span}: {n} to step {step:,}"))
        for trial, entrant in zip(trials, entrants, strict=True):
            for step, value in entrant.returns.items():
                if step not in entrant.cut_steps:
                    trial.report(value, step)
            if entrant.is_cut:
                trial.set_user_attr("was_cut", True)
            if entrant.has_finished and entrant.is_cut:
                trial.set_user_attr("ended_cut", True)
                trial.report(-math.inf, max(entrant.returns))  # the sampler takes it for the worst
                study.tell(trial, state=TrialState.PRUNED)
            elif entrant.has_finished:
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
        if entrant.is_cut and not entrant.has_failed:
            outcome += " (cut)"
        if not entrant.has_finished:
            outcome += f", stopped at step {step:,}"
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
        cut = [trial for trial in study.trials if trial.user_attrs.get("ended_cut")]
        if not finished and not cut:
            raise RunError("no trial reached its end; narrow the ranges in [search]")
        chosen = max(finished, key=lambda x: tuple(x.user_attrs["merit"])) if finished else cut[0]
        settings = self._search.settings(chosen.params)
        config = self._final_config(settings)
        out = RunFolder(path / f"trial-{chosen.number}")
        if self._initial:
            config["init_from"] = str(self._initial.copied_for(config["seeds"], path / "initial"))
        config_file = path / "best.toml" if finished else None
        if config_file:
            write_atomically(config_file, tomli_w.dumps(config).encode())
            if cuts := sum("was_cut" in trial.user_attrs for trial in study.trials):
                self._watcher.note(
                    f"{cuts} of the trials had cut episodes, which cannot be ranked; to rank them, "
                    "raise eval_max_steps or use the time-limit wrapper"
                )
            self._watcher.note(f"trial {chosen.number} is the best, and now trains on fresh seeds")
        else:
            self._watcher.note(f"none can be ranked; trial {chosen.number} trains as an example")
        overrides = {}
        if self._initial and out.has_begun():  # the study may have moved since
            overrides["init_from"] = out.read_config()["init_from"]
        # From its file, which has the study's defaults.
        options: dict[str, Any] = {"resume": True, "allow_edits": self._allow_edits}
        source = config_file or config
        result = run(source, out.path, overrides=overrides, watcher=self._watcher, **options)
        return Finding(chosen.number, settings, config_file, out.path, result)


def _holds_a_study(path: Path) -> bool:
    require_local(path)
    names = set(names_in(path))
    leftovers = {".lock", f".{RECORD_FILE}.partial", f".{STUDY_FILE}.partial"}
    if RECORD_FILE in names and b"edited_at_trials" in (path / RECORD_FILE).read_bytes():
        leftovers |= {RECORD_FILE, "initial"}  # what a kill leaves before the config is written
    if STUDY_FILE not in names and (names - leftovers or path.is_file()):
        raise InputError(f"{path} already exists, and is not a study; choose another --out")
    return STUDY_FILE in names


def _require_same(
    path: Path, raw: Mapping[str, Any], example: Mapping[str, Any], defaults: int
) -> Any:
    """Raises `InputError` unless the study there has the config `raw`. Returns its seed."""
    stored = read_toml(path / STUDY_FILE)
    if stored.get("search") != tomllib.loads(tomli_w.dumps({"x": raw["search"]}))["x"]:
        differing = ["its [search] differs"]
    else:
        with opening(path, raw):
            theirs, ours = (apply_overrides(config, example) for config in (stored, raw))
            differing = differences(theirs, ours, defaults)
    if differing:
        raise InputError(
            f"{path} holds a study of another config ({'; '.join(differing[:3])}); choose "
            "another --out"
        )
    return stored["seed"]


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
