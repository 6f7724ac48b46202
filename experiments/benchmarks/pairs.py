"""What races against what. A row has the side `jaxrl`, and may have peers."""

from typing import Any

from experiments.benchmarks.peers.environments import python_for
from experiments.benchmarks.race import Side

Rows = dict[str, dict[str, Side]]

_JUMANJI_WRAPPERS = ("VmapAutoReset", "Vmap(AutoReset)")


def _ours(function: str, **options: Any) -> Side:
    return Side(f".ours:{function}", options)


def _peer(name: str, function: str, /, **options: Any) -> Side:
    return Side(f".peers.with_{name}:{function}", options, python_for(name), is_peer=True)


def _envs(platform: str) -> int:
    """4,096 instances would leave an accelerator waiting for its kernels to launch."""
    return 4096 if platform == "cpu" else 262_144


def snake(platform: str) -> Rows:
    rows = {}
    for board in ({"rows": 7, "columns": 11}, {"rows": 12, "columns": 12}):
        for observes in (True, False):
            work = {**board, "observes": observes, "num_envs": _envs(platform), "length": 100}
            seen = "planes" if observes else "no observations"
            rows[f"Snake {board['rows']} × {board['columns']}, {seen}"] = {
                "jaxrl": _ours("steps", name="snake", **work),
                **{
                    f"Jumanji, {wrapper}": _peer("jumanji", "steps", wrapper=wrapper, **work)
                    for wrapper in _JUMANJI_WRAPPERS
                },
            }
    return rows


def control(platform: str) -> Rows:
    rows = {}
    for title in ("CartPole", "Acrobot"):
        work = {"name": title.lower(), "num_envs": _envs(platform), "length": 500}
        rows[title] = {
            "jaxrl": _ours("steps", observes=True, **work),
            "gymnax": _peer("gymnax", "steps", **work),
            "EnvPool, synchronous": _peer("envpool", "steps", name=work["name"]),
            "EnvPool, asynchronous": _peer("envpool", "steps", name=work["name"], batches=4),
        }
    return rows


def games(platform: str) -> Rows:
    work = {"num_envs": _envs(platform), "length": 100}
    ours = _ours("steps", name="connect-four", observes=True, **work)
    return {"Connect Four": {"jaxrl": ours, "Pgx": _peer("pgx", "steps", **work)}}


def replay(platform: str) -> Rows:
    return {
        f"{kind.title()}, capacity {capacity:,}": {
            "jaxrl": _ours("operations", kind=kind, capacity=capacity),
            "Flashbax": _peer("flashbax", "operations", kind=kind, capacity=capacity),
        }
        for kind in ("uniform", "sequence", "prioritized")
        for capacity in (10**4, 10**6)
    }


def memory(platform: str) -> Rows:
    sides = {
        "jaxrl": _ours("snake_bytes"),
        "Flashbax, planes": _peer("flashbax", "snake_bytes"),
        "Flashbax, jaxrl's states": _peer("flashbax", "snake_bytes", state_bytes=90),
    }
    return {"Replay for a Snake transition": sides}


def training(platform: str) -> Rows:
    def cartpole(**work: Any) -> dict[str, Side]:
        return {"jaxrl": _ours("cartpole", **work), "Rejax": _peer("rejax", "cartpole", **work)}

    devices = 2 if platform == "cpu" else 1
    return {
        "`snake-dqn`": {
            "jaxrl": _ours("preset", name="snake-dqn", iterations=400, devices=devices)
        },
        "`snake-dqn-rlop`": {
            "jaxrl": _ours("preset", name="snake-dqn-rlop", iterations=150),
            "SB3": _peer("sb3", "rlop", steps=150 * 16),
        },
        "CartPole DQN": cartpole(algorithm="dqn", steps=500),
        "CartPole DQN, replay of 1,000": cartpole(
            algorithm="dqn", steps=5000, capacity=1000, learning_starts=500
        ),
        "CartPole PPO": cartpole(algorithm="ppo", steps=25_000),
        "CartPole PPO, sized as `cartpole-ppo`": cartpole(
            algorithm="ppo", steps=51_200, num_envs=64, rollout_steps=32, epochs=4, batch_size=256
        ),
    }


def sac(platform: str) -> Rows:
    def pendulum(devices: int = 1, **work: Any) -> dict[str, Side]:
        return {
            "jaxrl": _ours("pendulum_sac", devices=devices, **work),
            "Rejax": _peer("rejax", "pendulum_sac", **work),
        }

    narrow, wide = {"width": 64, "steps": 6400}, {"width": 256, "steps": 1280}
    rows = {
        "Pendulum SAC, 64 × 64, replay of 1,024": pendulum(**narrow),
        "Pendulum SAC, 256 × 256, replay of 1,024": pendulum(**wide),
        "Pendulum SAC, 64 × 64, replay of 65,536": pendulum(width=64, steps=640, capacity=65_536),
    }
    if platform == "cpu":
        rows["The first, on two virtual devices"] = pendulum(2, **narrow)
        rows["The second, on two virtual devices"] = pendulum(2, **wide)
    return rows


def td3(platform: str) -> Rows:
    def pendulum(**work: Any) -> dict[str, Side]:
        ours = _ours("pendulum_td3", **work)
        return {"jaxrl": ours, "Rejax": _peer("rejax", "pendulum_td3", **work)}

    return {
        "Pendulum TD3, replay of 1,024": pendulum(steps=6400),
        "Pendulum TD3, replay of 65,536": pendulum(steps=640, capacity=65_536),
    }


def host(platform: str) -> Rows:
    def sides(steps: int, devices: int = 1, **work: Any) -> dict[str, Side]:
        def peer(library: str, threads: int) -> Side:
            return _peer("sbx", "training", library=library, steps=steps, threads=threads, **work)

        return {
            "jaxrl": Side(".on_host:training", {"steps": steps, "devices": devices, **work}),
            "SBX": peer("sbx", 1),
            **{f"SB3, {n} threads": peer("stable_baselines3", n) for n in (1, 2)},
            "Bare": Side(".on_host:bare", {"env_id": work["env_id"], "steps": 8192}),
        }

    zoo = {"env_id": "LunarLander-v3", "epochs": 4, "learning_rate": 3e-4, "learning_rate_decay": 0}
    sac = {"preset": "half-cheetah-sac", "env_id": "Hopper-v5", "learning_starts": 1000}
    return {
        "PPO on LunarLander": sides(16_384, preset="lunar-lander-ppo", **zoo),
        "SAC on Hopper": sides(300, **sac),
    }


def scaling(platform: str) -> Rows:
    """Sweeps of our own. A row is a curve, and its sides are named for their sizes."""
    on_cpu = platform == "cpu"
    sizes = [1024 * 4**power for power in range(4 if on_cpu else 6)]
    preset = "snake-dqn" if on_cpu else "snake-dqn-gpu"
    budget = 2**16 if on_cpu else 2**22  # training steps in a round

    def steps(observes: bool) -> dict[str, Side]:
        work = {"name": "snake", "observes": observes}
        return {
            str(n): _ours("steps", num_envs=n, length=min(16 * budget // n, 1024), **work)
            for n in sizes
        }

    def learning(**changes: Any) -> dict[str, Side]:
        """The preset's share of updates for each step, at every size."""
        return {
            str(n): _ours(
                "preset",
                name=preset,
                iterations=min(budget // n, 256),
                num_envs=n,
                batch_size=n // 4,
                capacity=16 * n,
                **changes,
            )
            for n in sizes
        }

    rows = {"Steps, no observations": steps(False), "Steps, planes": steps(True)}
    rows["Training, float32"] = learning()
    if not on_cpu:
        rows["Training, bfloat16"] = learning(precision="bfloat16")
        rows["Training, not deterministic"] = learning(deterministic=False)
    rows["Training by replay capacity"] = {
        str(n): _ours("preset", name=preset, iterations=64, capacity=n)
        for n in (10**5, 10**6, 10**7)
    }
    return rows
