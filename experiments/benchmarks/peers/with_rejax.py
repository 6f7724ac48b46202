"""Rejax's DQN and PPO on CartPole and its SAC on Pendulum, with the settings in `workloads`."""

from typing import Any, Literal

import jax
import rejax

from experiments.benchmarks.loops import repeated
from experiments.benchmarks.peers import workloads
from experiments.benchmarks.worker import Work

_ROUND_STEPS = {"dqn": 2_000, "ppo": 50_000}


def cartpole(algorithm: Literal["dqn", "ppo"], steps: int | None = None, **changes: Any) -> Work:
    """A round is `steps` more transitions of one run, after any warm-up and without evaluation.

    `changes` replace settings, by jaxrl's names. `capacity` matters most: Rejax samples without
    replacement, by ranking the whole buffer, so an update costs more the larger the buffer is.
    """
    settings = workloads.CARTPOLE_AGENTS[algorithm] | changes
    steps = steps or _ROUND_STEPS[algorithm]
    agent = create(algorithm, settings, steps)
    state = jax.jit(agent.init_state)(jax.random.PRNGKey(0))
    work = repeated(lambda state: agent.train(train_state=state)[0], state, units=steps)
    if algorithm == "dqn":
        for _ in range(settings["learning_starts"] // steps + 1):
            work.run()
    return work


def pendulum_sac(width: int, steps: int, **changes: Any) -> Work:
    """As `cartpole`, with two ReLU layers of that `width`."""
    return _on_pendulum(rejax.SAC, steps, changes, hidden_layer_sizes=(width, width))


def pendulum_td3(steps: int, **changes: Any) -> Work:
    """Likewise. Its layers are always two of 64, and its actor takes every other batch."""
    activations = {f"{x}_kwargs": {"activation": "relu"} for x in ("actor", "critic")}
    return _on_pendulum(rejax.TD3, steps, changes, **activations)


def _on_pendulum(algorithm: Any, steps: int, changes: dict[str, Any], **networks: Any) -> Work:
    settings = workloads.PENDULUM_SAC | changes
    agent = algorithm.create(
        env=workloads.GYM_IDS["pendulum"],
        **networks,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        buffer_size=settings["capacity"],
        fill_buffer=settings["learning_starts"],
        num_epochs=settings["gradient_steps"],
        polyak=1 - settings["tau"],
        **{name: settings[name] for name in ("num_envs", "batch_size", "learning_rate", "gamma")},
    ).replace(eval_callback=lambda *_: ())
    state = jax.jit(agent.init_state)(jax.random.PRNGKey(0))
    work = repeated(lambda state: agent.train(train_state=state)[0], state, units=steps)
    for _ in range(settings["learning_starts"] // steps + 1):
        work.run()
    return work


def create(algorithm: str, settings: dict[str, Any], steps: int) -> Any:
    """The agent whose `train` takes `steps` transitions.

    Raises:
        ValueError: `steps` is not a whole number of iterations.
    """
    iteration = settings["num_envs"] * settings.get("rollout_steps", 1)
    if steps % iteration:
        raise ValueError(f"steps must be a multiple of {iteration}, got {steps}")
    network = workloads.CARTPOLE_NETWORKS[algorithm]
    own = _dqn(settings, steps) if algorithm == "dqn" else _ppo(settings)
    agent = rejax.get_algo(algorithm).create(
        env=workloads.GYM_IDS["cartpole"],
        agent_kwargs={"activation": network["activation"]},  # on its two layers of 64
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        **{name: settings[name] for name in ("num_envs", "learning_rate", "gamma")},
        max_grad_norm=settings["max_grad_norm"],  # Rejax clips each element, not the norm
        **own,
    )
    return agent.replace(eval_callback=lambda *_: ())


def _dqn(settings: dict[str, Any], steps: int) -> dict[str, Any]:
    return {
        "agent": "DuelingQNetwork" if settings["dueling"] else "QNetwork",
        "buffer_size": settings["capacity"],
        "fill_buffer": settings["learning_starts"],
        "batch_size": settings["batch_size"],
        "num_epochs": settings["gradient_steps"],
        "polyak": 1 - settings["tau"],
        "target_update_freq": settings["target_interval"],
        "eps_start": settings["epsilon_start"],
        "eps_end": settings["epsilon_end"],
        "exploration_fraction": settings["epsilon_fraction"] * workloads.CARTPOLE_STEPS / steps,
        "ddqn": settings["double"],
    }


def _ppo(settings: dict[str, Any]) -> dict[str, Any]:
    rollout = settings["num_envs"] * settings["rollout_steps"]
    return {
        "num_steps": settings["rollout_steps"],
        "num_epochs": settings["epochs"],
        "num_minibatches": rollout // settings["batch_size"],
        "gae_lambda": settings["gae_lambda"],
        "clip_eps": settings["clip_range"],  # for values too
        "ent_coef": settings["entropy_weight"],
        "vf_coef": 2 * settings["value_weight"],  # its squared error is halved
    }
