"""What every kind of host environment shares. A subclass says how its instances are made."""

import abc
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxrl._checks.fields import NonNegative
from jaxrl._trees import is_known
from jaxrl.core import spaces
from jaxrl.core.description import static
from jaxrl.core.host import STEP_TIMEOUT, Facts, HostEnv, Instances
from jaxrl.host import tape
from jaxrl.host.batches import Batch
from jaxrl.host.instance import Setting
from jaxrl.host.makers import Maker, VectorMaker
from jaxrl.host.observations import Entry, Misfit, nest, pick
from jaxrl.host.probing import probe
from jaxrl.host.reading import MASK, Reader
from jaxrl.host.singles import Singles


@dataclasses.dataclass(frozen=True)
class _Found:
    reader: Reader
    facts: Facts
    observation_space: spaces.Space
    action_space: spaces.Space


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hosted(HostEnv):
    """An environment of Gymnasium or EnvPool.

    Attributes:
        subprocesses: Whether each instance has a process of its own, which pays for slow ones.
        step_timeout: The seconds that a step of all instances may take; 0 for no limit.
    """

    subprocesses: bool = static(False)
    step_timeout: NonNegative = static(STEP_TIMEOUT)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.subprocesses and not isinstance(self._maker(), Maker):
            raise ValueError("subprocesses must be false, since a vector environment runs as it is")
        _find(self)

    @abc.abstractmethod
    def _maker(self) -> Maker | VectorMaker: ...

    def _amend(self, facts: Facts, space: spaces.Space) -> Facts:
        """Adds what a probe cannot see."""
        return facts

    @property
    def observation_space(self) -> spaces.Space:
        return _find(self).observation_space

    @property
    def action_space(self) -> spaces.Space:
        return _find(self).action_space

    @property
    def host_facts(self) -> Facts:
        return _find(self).facts

    def open_instances(
        self, seeds: Sequence[int], *, evaluates: bool = False, renders: bool = False
    ) -> Singles | Batch:
        name, maker, found = type(self).__name__, self._maker(), _find(self)
        renders = renders and found.facts.draws
        if isinstance(maker, VectorMaker):
            options = {"renders": renders, "timeout": self.step_timeout}
            return Batch(name, maker, found.reader, seeds, **options)  # type: ignore[arg-type]
        share, soonest = tape.MOST_BYTES // len(seeds), found.facts.truncates_after
        setting = Setting(name, maker, found.reader, share, evaluates, renders, soonest)
        return Singles(setting, seeds, subprocesses=self.subprocesses, timeout=self.step_timeout)

    def reopen(self, saved: bytes, num_envs: int) -> Instances:
        roots = [x.root for x in tape.loads(saved)]  # a vector environment has one for all
        instances = self.open_instances(roots * (num_envs // len(roots)))
        try:
            instances.rebuild(saved)
        except BaseException:
            instances.close()
            raise
        return instances

    def to_observation(self, observation: Any) -> Any:
        observations = _find(self).reader.observations
        try:
            arrays = [
                entry.read(observation) if is_known(observation) else pick(observation, entry.path)
                for entry in observations.entries
            ]
        except Misfit as error:
            raise ValueError(f"observation must be one instance's, and it {error}") from None
        return observations.tree(list(map(Entry.arrange, observations.entries, arrays)))

    def to_mask(self, info: Any) -> Any:
        reader = _find(self).reader
        return reader.actions.read_mask(info[MASK]) if reader.gives_masks else None

    def to_action(self, action: Any) -> Any:
        actions = _find(self).reader.actions
        return actions.for_env(np.asarray(action)) if is_known(action) else actions.nested(action)

    def example_observation(self) -> Any:
        observations = _find(self).reader.observations
        return nest(observations.space, (np.zeros(x.shape, x.dtype) for x in observations.entries))


@functools.lru_cache(maxsize=256)
def _find(env: Hosted) -> _Found:
    with jax.ensure_compile_time_eval():  # for an environment that itself computes with JAX
        reader, facts = probe(type(env).__name__, env._maker())
    actions = reader.actions
    tree = reader.observations.tree(list(map(_space_of, reader.observations.entries)))
    space = spaces.Dict(tree) if isinstance(tree, dict) else tree
    if actions.choices is not None:
        action_space: spaces.Space = spaces.Discrete(actions.choices.shape[-1], actions.shape)
    else:
        with np.errstate(over="ignore"):
            action_space = spaces.Box(actions.low, actions.high)
    return _Found(reader, env._amend(facts, space), space, action_space)


def _space_of(entry: Entry) -> spaces.Space:
    if entry.is_choice:
        return spaces.Discrete(int(np.max(entry.high - entry.low)) + 1, entry.shape)
    low, high = (entry.arrange(np.broadcast_to(x, entry.shape)) for x in (entry.low, entry.high))
    return spaces.Box(low, high, dtype=entry.dtype)
