"""The commands. Each imports what it needs when it runs, so that help does not wait for JAX."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import jaxrl
from jaxrl.cli.arguments import make_env, parse_overrides, set_up_jax, stored_platform
from jaxrl.cli.text import print_table, say, waiting
from jaxrl.runs.errors import InputError

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Folder = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
Member = Annotated[int, Option(min=0, help="Which member, in a run of several seeds or a sweep.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Chooses the games.")]
Platform = Annotated[
    Literal["auto", "cpu", "gpu", "tpu"] | None,
    Option(case_sensitive=False, help="Where to run. Only auto falls back to the CPU."),
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Sets a key. Can be repeated.")
]
Source = Annotated[str, Argument(metavar="PRESET|FILE.toml", help="See jaxrl list.")]
Seeds = Annotated[str | None, Option(metavar="K", help="Trains K seeds at once.")]
Sweep = Annotated[
    list[str] | None, Option(metavar="KEY=A,B", help="Trains each value. Can be repeated.")
]
Render = Annotated[bool, Option("--render", help="Shows a live game while training.")]
Devices = Annotated[
    str | None,
    Option(metavar="N|all|auto", help="Devices that share the run; virtual ones on a CPU."),
]
Coordinator = Annotated[
    str | None, Option(metavar="HOST:PORT|auto", help="Joins other hosts. Process 0 listens there.")
]
NumProcesses = Annotated[int | None, Option(min=1, help="With --coordinator: how many there are.")]
ProcessId = Annotated[int | None, Option(min=0, help="With --coordinator: which one this is.")]
Cache = Annotated[bool, Option(help="Keeps compiled programs, and reuses them.")]
StartOver = Annotated[
    bool, Option("--start-over", help="Trains from step 0 whatever has lost all its checkpoints.")
]
Speed = Annotated[float, Option(min=0.1, max=50, help="Moves a second.")]


def _print_version(asked: bool) -> None:
    if asked:
        say(f"jaxrl {jaxrl.__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Shows the version.")
    ] = False,
) -> None:
    """Reinforcement learning in JAX. Start with: jaxrl train snake-dqn"""


@app.command("list")
def list_names() -> None:
    """Lists the presets, environments, agents, networks and wrappers."""
    from jaxrl.agents import AGENTS
    from jaxrl.envs import registry
    from jaxrl.runs.config.parts import NETWORKS
    from jaxrl.runs.config.sources import presets
    from jaxrl.wrappers import WRAPPERS

    def first_line(text: str | None) -> str:
        return (text or "").partition("\n")[0].lstrip("# ").replace("`", "")

    print_table(["preset", ""], [(name, first_line(text)) for name, text in presets().items()])
    envs = {name: registry.resolve(name)[1] for name in registry.names()}
    kinds: dict[str, Any] = {"env": envs, "agent": AGENTS, "network": NETWORKS, "wrapper": WRAPPERS}
    for kind, classes in kinds.items():
        print_table([kind, ""], [(name, first_line(cls.__doc__)) for name, cls in classes.items()])


@app.command()
def train(
    source: Source,
    seed: Annotated[str | None, Option(metavar="N|random", help="The root seed.")] = None,
    seeds: Seeds = None,
    platform: Platform = None,
    devices: Devices = None,
    settings: Settings = None,
    sweep: Sweep = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A new folder; by default one under runs/.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Goes on if --out holds this run, or reports its end.")
    ] = False,
    start_over: StartOver = False,
    render: Render = False,
    coordinator: Coordinator = None,
    num_processes: NumProcesses = None,
    process_id: ProcessId = None,
    cache: Cache = True,
) -> int:
    """Trains an agent and writes a run folder."""
    from jaxrl.cli.launch import follow
    from jaxrl.runs.runner import run

    flags = {"seed": seed, "seeds": seeds, "platform": platform, "devices": devices}
    overrides = parse_overrides(settings, sweep, flags)
    set_up_jax(cache, overrides.get("platform"), coordinator)
    return follow(
        lambda watcher: run(
            source, out, overrides=overrides, watcher=watcher, resume=resume, start_over=start_over
        ),
        render,
        (coordinator, num_processes, process_id),
    )


@app.command()
def resume(
    folder: Folder,
    platform: Platform = None,
    devices: Devices = None,
    start_over: StartOver = False,
    render: Render = False,
    coordinator: Coordinator = None,
    num_processes: NumProcesses = None,
    process_id: ProcessId = None,
    cache: Cache = True,
) -> int:
    """Continues a stopped run, to the result that it would have had."""
    from jaxrl.cli.launch import follow
    from jaxrl.runs import runner
    from jaxrl.runs.config.sources import parse_value

    set_up_jax(cache, platform or stored_platform(folder), coordinator)
    count = None if devices is None else parse_value(devices)
    return follow(
        lambda watcher: runner.resume(
            folder, platform=platform, devices=count, watcher=watcher, start_over=start_over
        ),
        render,
        (coordinator, num_processes, process_id),
    )


@app.command()
def reproduce(folder: Folder, platform: Platform = None, cache: Cache = True) -> int:
    """Reruns a run from its seed, and says whether it matches."""
    from jaxrl.cli.progress import Display
    from jaxrl.cli.reports import print_verdict
    from jaxrl.runs import reproduction

    set_up_jax(cache, platform or stored_platform(folder))
    with Display() as display:
        verdict = reproduction.reproduce(folder, platform, display)
    return print_verdict(verdict)


@app.command("eval")
def evaluate(
    folder: Folder,
    episodes: Annotated[int, Option(min=1, max=10**7, help="Whole episodes to play.")] = 1000,
    seed: Annotated[
        int | None, Option(min=0, max=2**32 - 1, help="By default that of the run's evaluation.")
    ] = None,
    member: Annotated[int | None, Option(min=0, help="One member; by default all.")] = None,
    max_steps: Annotated[
        int | None,
        Option(min=1, max=2**31 - 1, help="Cuts longer episodes; by default as the run."),
    ] = None,
    cache: Cache = True,
) -> int:
    """Plays a run's policies and reports their returns."""
    from jaxrl.cli.reports import print_failures, print_members
    from jaxrl.runs.reports.scoring import evaluate_saved

    set_up_jax(cache)
    entries = evaluate_saved(folder, episodes, seed, member, max_steps)
    print_members(entries)
    return print_failures(entries)


@app.command()
def render(
    folder: Folder,
    out: Annotated[Path | None, Option(help="The GIF; by default DIR/game.gif.")] = None,
    games: Annotated[int, Option(min=1, max=64, help="Games side by side in a grid.")] = 1,
    seed: Seed = 0,
    member: Member = 0,
    fps: Speed = 12.5,
    max_steps: Annotated[int, Option(min=1, max=10_000, help="Cuts longer games.")] = 500,
    cache: Cache = True,
) -> None:
    """Writes a GIF of a trained policy playing."""
    from jaxrl.runs.reports.animation import save_games
    from jaxrl.runs.store.policies import load_policy

    set_up_jax(cache)
    policy, out = load_policy(folder, member), out or folder / "game.gif"
    returns, is_cut = save_games(policy, out, seed=seed, games=games, fps=fps, max_steps=max_steps)
    cut = f"; cut after {max_steps:,} steps" * is_cut
    say(f"wrote {out} (return {', '.join(f'{value:.4g}' for value in returns)}{cut})")


@app.command()
def plot(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Run folders.")],
    out: Annotated[
        Path | None, Option(help="A .png, .svg or .pdf; by default curve.png, in DIR if it is one.")
    ] = None,
    metric: Annotated[
        str | None, Option(help="A key of metrics.jsonl; by default the task's return.")
    ] = None,
    axis: Annotated[Literal["steps", "seconds"], Option("--x", help="The x axis.")] = "steps",
) -> None:
    """Draws learning curves, with intervals over seeds."""
    from jaxrl.runs.reports.plots import plot_runs

    out = out or (folders[0] if len(folders) == 1 else Path()) / "curve.png"
    plot_runs(folders, out, metric, axis)
    say(f"wrote {out}")


@app.command()
def play(
    name: Annotated[str, Argument(metavar="ENV|DIR", help="A game to play, or a run to watch.")],
    run: Annotated[Path | None, Option(metavar="DIR", help="Watches this run's policy.")] = None,
    settings: Settings = None,
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1, help="By default random.")] = None,
    member: Member = 0,
    fps: Speed = 7.0,
    turns: Annotated[bool, Option("--turns", help="Moves only when a key is pressed.")] = False,
    cache: Cache = True,
) -> None:
    """Plays a game with the arrow keys, or watches a trained run."""
    from jaxrl.cli.play import play_in_terminal
    from jaxrl.runs.store.policies import load_policy

    set_up_jax(cache)
    if run is None and not any(Path(name).glob("*.toml")):
        play_in_terminal(make_env(name, settings), None, seed, fps, turns)
        return
    if settings:
        raise InputError("--set does not apply to a run, which is watched in its own environment")
    policy = load_policy(run or name, member)
    if run is not None and not isinstance(policy.env.unwrapped, type(make_env(name, None))):
        raise InputError(f"{run} was not trained on {name}; watch it with: jaxrl play DIR")
    play_in_terminal(policy.env, policy, seed, fps)


@app.command("check-env")
def check_env(
    name: Annotated[str, Argument(metavar="ENV", help="A name, or package.module:Class.")],
    settings: Settings = None,
) -> int:
    """Checks that an environment is fit for training."""
    from jaxrl.simulation.checker import find_problems

    problems = find_problems(make_env(name, settings))
    for problem in problems:
        say(problem, "red")
    if not problems:
        say(f"{name} passes every check", "green")
    return 1 if problems else 0


@app.command()
def inspect(
    source: Source,
    target: Annotated[
        Literal["gpu", "tpu"], Option(case_sensitive=False, help="An H100, or a TPU v5e.")
    ],
    seeds: Seeds = None,
    devices: Annotated[
        str | None, Option(metavar="N", help="Devices that share the run; all and auto mean 1.")
    ] = None,
    settings: Settings = None,
    sweep: Sweep = None,
) -> int:
    """Compiles a run for a GPU or a TPU, without one."""
    from jaxrl.cli.inspection import print_report
    from jaxrl.runs.config.sources import read_source
    from jaxrl.runs.inspection.process import inspect_in_child
    from jaxrl.runs.inspection.targets import TARGETS

    overrides = parse_overrides(settings, sweep, {"seeds": seeds, "devices": devices})
    with waiting(f"compiling for {TARGETS[target].model}"):
        notes, reports = inspect_in_child(read_source(source), overrides, target)
    for note in notes:
        say(note)
    fitting = [print_report(report, TARGETS[target]) for report in reports]
    return 0 if all(fitting) else 1
