"""The commands that use a trained policy."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxrl.cli.arguments import make_env, start_jax
from jaxrl.cli.options import (
    MAX_SEED,
    Best,
    Cache,
    Folder,
    Member,
    Search,
    Seed,
    Settings,
    Speed,
    Trust,
    whole_number,
)
from jaxrl.cli.text import say
from jaxrl.runs.errors import InputError
from jaxrl.runs.trust import trusting


def evaluate(
    folder: Folder,
    episodes: Annotated[
        int | None,
        whole_number(1, 10**7, "Whole episodes; by default 1,000, or fewer on the host."),
    ] = None,
    seed: Annotated[
        int | None, whole_number(0, MAX_SEED, "By default that of the run's evaluation.")
    ] = None,
    member: Annotated[int | None, whole_number(0, 2**31 - 1, "One member; by default all.")] = None,
    max_steps: Annotated[
        int | None,
        whole_number(1, 2**31 - 1, "Cuts longer episodes; by default as the run."),
    ] = None,
    best: Best = False,
    search: Search = 0,
    trust: Trust = False,
    cache: Cache = True,
) -> int:
    """Plays a run's policies and reports their returns."""
    from jaxrl.cli.reports import print_failures, print_members
    from jaxrl.runs.reports.rescoring import evaluate_saved

    start_jax(cache)
    with trusting(trust):
        entries = evaluate_saved(folder, episodes, seed, member, max_steps, search, best=best)
    print_members(entries)
    return print_failures(entries)


def render(
    folder: Folder,
    out: Annotated[
        Path | None, Option(help="The GIF; by default DIR/game.gif, or best.gif.")
    ] = None,
    games: Annotated[int, whole_number(1, 64, "Games side by side in a grid.")] = 1,
    seed: Seed = 0,
    member: Member = 0,
    fps: Annotated[
        float | None,
        Option(min=0.1, max=10_000, help="Moves a second; by default the game's own, or 12.5."),
    ] = None,
    max_steps: Annotated[int, whole_number(1, 10_000, "Cuts longer games.")] = 500,
    best: Best = False,
    search: Search = 0,
    trust: Trust = False,
    cache: Cache = True,
) -> None:
    """Writes a GIF of a trained policy playing."""
    from jaxrl.runs.reports.animation import save_games
    from jaxrl.runs.reports.marks import HIDDEN_STATE
    from jaxrl.runs.reports.rescoring import policy_source, searching
    from jaxrl.runs.store.policies import load_policy
    from jaxrl.simulation.evaluation import sees_hidden_state

    start_jax(cache)
    policy = searching(load_policy(policy_source(folder, best=best), member, trust=trust), search)
    out = out or folder / ("best.gif" if best else "game.gif")
    returns, is_cut = save_games(policy, out, seed=seed, games=games, fps=fps, max_steps=max_steps)
    notes = [f"return {', '.join(f'{value:.4g}' for value in returns)}"]
    if is_cut:
        notes.append(f"cut after {max_steps:,} steps")
    if sees_hidden_state(policy, policy.env):
        notes.append(HIDDEN_STATE)
    say(f"wrote {out} ({'; '.join(notes)})")


def play(
    name: Annotated[str, Argument(metavar="ENV|DIR", help="A game to play, or a run to watch.")],
    settings: Settings = None,
    seed: Annotated[int | None, whole_number(0, MAX_SEED, "By default random.")] = None,
    member: Member = 0,
    fps: Speed = 7.0,
    turns: Annotated[bool, Option("--turns", help="Moves only when a key is pressed.")] = False,
    best: Best = False,
    search: Search = 0,
    trust: Trust = False,
    cache: Cache = True,
) -> None:
    """Plays a game with the arrow keys, or watches a trained run."""
    from jaxrl.cli.play import play_in_terminal
    from jaxrl.runs.reports.rescoring import policy_source, searching
    from jaxrl.runs.store.policies import load_policy

    start_jax(cache)
    if not best and not any(Path(name).glob("*.toml")):
        if search:
            raise InputError("--search needs a trained run; watch one with: jaxrl play DIR")
        play_in_terminal(make_env(name, settings), None, seed, fps, turns=turns)
        return
    if settings:
        raise InputError("--set does not apply to a run, which is watched in its own environment")
    policy = searching(
        load_policy(policy_source(Path(name), best=best), member, trust=trust), search
    )
    play_in_terminal(policy.env, policy, seed, fps)


def export(
    folder: Folder,
    out: Annotated[Path | None, Option(help="The file; by default DIR/policy.jaxexport.")] = None,
    member: Member = 0,
    best: Best = False,
    trust: Trust = False,
) -> None:
    """Writes a policy as one file that JAX runs without jaxrl."""
    from jaxrl.cli.reports import print_signature
    from jaxrl.runs.reports.rescoring import policy_source
    from jaxrl.runs.store.exports import export_policy
    from jaxrl.runs.store.policies import load_policy

    start_jax(cache=False)
    name = "best" if best else "policy"
    out = out or folder / (f"{name}-{member}.jaxexport" if member else f"{name}.jaxexport")
    shapes = export_policy(load_policy(policy_source(folder, best=best), member, trust=trust), out)
    say(f"wrote {out}")
    print_signature(shapes)
