"""The commands that use a trained policy."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jaxrl.cli.arguments import make_env, parse_overrides, start_jax
from jaxrl.cli.options import (
    MAX_SEED,
    Against,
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

_GAMES = 1000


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
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="env.KEY=VALUE", help="Changes the environment. Can be repeated."),
    ] = None,
    sweep: Annotated[
        list[str] | None,
        Option(metavar="env.KEY=A,B", help="Scores each value. Can be repeated."),
    ] = None,
    out: Annotated[
        list[Path] | None,
        Option(help="Writes a .csv, or a sweep as a .png, .svg or .pdf. Can be repeated."),
    ] = None,
    against: Against = None,
    opening: Annotated[
        int | None, whole_number(0, 10**4, "Random first moves of each game, with --against.")
    ] = None,
    best: Best = False,
    search: Search = 0,
    trust: Trust = False,
    cache: Cache = True,
) -> int:
    """Scores a run's policies, also in other settings or in a match."""
    from jaxrl.cli.reports import print_contests, print_failures, print_members
    from jaxrl.runs.reports import variations
    from jaxrl.runs.reports.contests import play_saved
    from jaxrl.runs.reports.rescoring import evaluate_saved

    start_jax(cache)
    if against is not None:
        if settings or sweep or out:
            raise InputError("--against cannot be combined with --set, --sweep or --out")
        options: dict[str, Any] = {"opening": opening, "max_steps": max_steps, "search": search}
        with trusting(trust):
            games = episodes or _GAMES
            print_contests(
                play_saved(folder, against, games, seed or 0, member, best=best, **options)
            )
        return 0
    if opening is not None:
        raise InputError("--opening needs --against")
    overrides = parse_overrides(settings, sweep, {})
    points = variations.points_of(overrides)
    swept = [key.removeprefix("sweep.") for key in overrides if key.startswith("sweep.")]
    writers = {path: _writer(path, folder, swept) for path in out or ()}
    with trusting(trust):
        entries = evaluate_saved(
            folder, episodes, seed, member, max_steps, search, best=best, points=points
        )
    print_members(entries)
    for path, write in writers.items():
        write(entries)
        say(f"wrote {path}")
    return print_failures(entries)


def _writer(out: Path, folder: Path, swept: list[str]) -> Callable[[Any], None]:
    """Raises `InputError` now, before the work, if it could not write there."""
    from jaxrl.runs.reports import variations

    if out.suffix.lower() == ".csv":
        variations.check_table(out)
        return lambda entries: variations.write_table(entries, out)
    if not swept or out.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"out must end in .csv, or with --sweep in .png, .svg or .pdf, got {out}")
    from jaxrl.runs.reports.plots import check_plot, plot_variations

    check_plot(out)
    return lambda entries: plot_variations(entries, swept[0], folder, out)


def record(
    folder: Folder,
    out: Annotated[Path, Option(help="The .npz file, for replay_from.")],
    steps: Annotated[int, whole_number(1, 10**9, "Transitions to record.")] = 100_000,
    epsilon: Annotated[float, Option(min=0, max=1, help="The share of uniform actions.")] = 0.0,
    seed: Seed = 0,
    member: Member = 0,
    best: Best = False,
    trust: Trust = False,
    cache: Cache = True,
) -> None:
    """Writes a trained policy's transitions, to learn from."""
    from jaxrl.runs.reports.demonstrations import demonstrate
    from jaxrl.runs.reports.rescoring import policy_source
    from jaxrl.runs.store.policies import load_policy
    from jaxrl.runs.store.recorded import require_writable, write_recorded

    require_writable(out)
    start_jax(cache)
    policy = load_policy(policy_source(folder, best=best), member, trust=trust)
    played = demonstrate(policy, steps, seed, epsilon)
    write_recorded(out, played)
    say(f"wrote {out} ({played.valid.sum():,} transitions, {played.done.sum():,} whole episodes)")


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
        Option(min=0.1, max=10_000, help="Moves a second; by default as suits the game."),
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
    against: Against = None,
    best: Best = False,
    search: Search = 0,
    trust: Trust = False,
    cache: Cache = True,
) -> None:
    """Plays a game by hand or against a run, or watches a run."""
    from jaxrl.cli.play import play_in_terminal
    from jaxrl.cli.turns import play_turns
    from jaxrl.core.turns import TurnBasedEnv
    from jaxrl.runs.reports.contests import load_opponent, require_same_game
    from jaxrl.runs.reports.rescoring import policy_source, searching
    from jaxrl.runs.store.policies import load_policy
    from jaxrl.simulation.opponents import fixed_opponents

    def trained(folder: str) -> Any:
        source = policy_source(Path(folder), best=best)
        return searching(load_policy(source, member, trust=trust), search)

    start_jax(cache)
    if any(Path(name).glob("*.toml")) or (best and against is None):
        if settings or against:
            option = "--set" if settings else "--against"
            raise InputError(
                f"{option} does not apply to a run, which plays in its own environment"
            )
        policy = trained(name)
        env = policy.env
    elif against is not None and Path(against).exists():
        env, policy = make_env(name, settings), trained(against)
        require_same_game(env, policy, against)
    elif search or best:
        raise InputError("--search needs a trained run; watch one with: jaxrl play DIR")
    else:
        env = make_env(name, settings)
        policy = None if against is None else load_opponent(env, against)
    if isinstance(env, TurnBasedEnv):
        *_, strongest = fixed_opponents(env).values()
        play_turns(env, policy or strongest, seed)
    else:
        play_in_terminal(env, policy, seed, fps, turns=turns and policy is None)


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
