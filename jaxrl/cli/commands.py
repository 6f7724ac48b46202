"""The commands. Each imports what it needs when it runs, so that help does not wait for JAX."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import jaxrl
from jaxrl.cli import policy_commands, study_commands
from jaxrl.cli.arguments import make_env, parse_overrides, set_up_jax, stored_platform
from jaxrl.cli.options import (
    AllowEdits,
    Cache,
    Coordinator,
    Devices,
    Folder,
    NumProcesses,
    Platform,
    ProcessId,
    Render,
    Seeds,
    Settings,
    Source,
    StartOver,
    Sweep,
    Trust,
)
from jaxrl.cli.text import print_table, say, waiting
from jaxrl.runs.trust import trusting

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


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
        return (text or "").strip().partition("\n")[0].lstrip("# ").replace("`", "")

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
    trust: Trust = False,
    allow_edits: AllowEdits = False,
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
            source,
            out,
            overrides=overrides,
            watcher=watcher,
            resume=resume,
            start_over=start_over,
            trust=trust,
            allow_edits=allow_edits,
        ),
        (coordinator, num_processes, process_id),
        render=render,
    )


@app.command()
def resume(
    folder: Folder,
    total_steps: Annotated[
        str | None, Option(metavar="N", help="A new length, from the step reached on.")
    ] = None,
    platform: Platform = None,
    devices: Devices = None,
    start_over: StartOver = False,
    trust: Trust = False,
    allow_edits: AllowEdits = False,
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
    count, steps = (None if x is None else parse_value(x) for x in (devices, total_steps))
    return follow(
        lambda watcher: runner.resume(
            folder,
            platform=platform,
            devices=count,
            watcher=watcher,
            start_over=start_over,
            total_steps=steps,
            trust=trust,
            allow_edits=allow_edits,
        ),
        (coordinator, num_processes, process_id),
        render=render,
    )


@app.command()
def reproduce(
    folder: Folder, platform: Platform = None, trust: Trust = False, cache: Cache = True
) -> int:
    """Reruns a run from its seed, and says whether it matches."""
    from jaxrl.cli.progress import Display
    from jaxrl.cli.reports import print_verdict
    from jaxrl.runs import reproduction

    set_up_jax(cache, platform or stored_platform(folder))
    with trusting(trust), Display() as display:
        verdict = reproduction.reproduce(folder, platform, display)
    return print_verdict(verdict)


app.command("eval")(policy_commands.evaluate)
for command in (
    policy_commands.render,
    policy_commands.play,
    policy_commands.export,
    policy_commands.record,
):
    app.command()(command)
for study_command in (study_commands.tune, study_commands.compare, study_commands.plot):
    app.command()(study_command)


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
    trust: Trust = False,
) -> int:
    """Compiles a run for a GPU or a TPU, without one."""
    from jaxrl.cli.inspection import print_report
    from jaxrl.inspection.process import inspect_in_child
    from jaxrl.inspection.targets import TARGETS

    overrides = parse_overrides(settings, sweep, {"seeds": seeds, "devices": devices})
    with waiting(f"compiling for {TARGETS[target].model}"):
        notes, reports = inspect_in_child(source, overrides, target, trust)
    for note in notes:
        say(note)
    fitting = [print_report(report, TARGETS[target]) for report in reports]
    return 0 if all(fitting) else 1
