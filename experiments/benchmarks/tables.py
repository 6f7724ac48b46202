"""The recorded figures as Markdown tables."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

SETTING = ("hardware", "jax", "ceilings")

Figures = dict[str, Any]


def describe(name: str, figures: Figures) -> str:
    rows, ceilings = rows_of(figures), figures["ceilings"]
    if name == "scaling":
        body = _sweeps(rows, ceilings)
    elif name == "host":
        body = _on_host(rows)
    elif name == "launch":
        body = _launches(rows)
    elif name in ("memory", "startup", "runs"):
        body = "\n".join(f"- {key}: {json.dumps(_plain(x))}" for key, x in rows.items())
    else:
        body = _races(rows, ceilings)
    limits = ", ".join(f"{kind} {short(rate)}/s" for kind, rate in ceilings.items())
    return f"{name}: {figures['hardware']}, JAX {figures['jax']}; ceilings: {limits}\n\n{body}"


def rows_of(figures: Figures) -> Figures:
    return {key: value for key, value in figures.items() if key not in SETTING}


def floor_seconds(side: Figures, ceilings: dict[str, float]) -> float:
    """The least time for one unit: that of its bytes or that of its products, whichever is more."""
    products = side["flops"] / ceilings[side["precision"]] if "flops" in side else 0
    return max(side["bytes"] / ceilings["bytes"], products)


def fastest_peers(sides: Figures) -> Figures:
    """The best set-up of each peer, where a side is named `peer` or `peer, set-up`."""
    by_rate = sorted(sides.items(), key=lambda item: item[1]["rate"]["median"])
    best = {name.partition(",")[0]: side for name, side in by_rate}
    return {name: best[name] for name in sorted(best, key=str.lower) if name != "jaxrl"}


def short(number: float) -> str:
    """Three digits, and a prefix."""
    for size, prefix in ((1e12, " T"), (1e9, " G"), (1e6, " M"), (1e3, " k")):
        if float(f"{number:.3g}") >= size:
            return f"{number / size:.3g}{prefix}"
    return f"{number:.3g}"


def _races(rows: Figures, ceilings: dict[str, float]) -> str:
    lines = []
    for row, sides in rows.items():
        ours = sides["jaxrl"]
        rate = ours["rate"]["median"]
        for peer, side in fastest_peers(sides).items() or [("none", None)]:
            both = [ours, side] if side else [ours]
            lines.append(
                [
                    row,
                    peer,
                    _rate(ours),
                    _rate(side) if side else "",
                    f"**{rate / side['rate']['median']:.3g}**" if side else "",
                    _share(ours, ceilings),
                    " / ".join(f"{x['compile_seconds']:.1f}" for x in both),
                    " / ".join(map(_megabytes, both)),
                ]
            )
    header = ["Work", "Peer", "jaxrl", "Peer's", "Ratio", "Floor", "Compile, s", "Peak, MB"]
    return _table(header, lines, words=2)


def _on_host(rows: Figures) -> str:
    lines = []
    for row, sides in rows.items():
        peers, rate = fastest_peers(sides), sides["jaxrl"]["rate"]["median"]
        cells = [row, _rate(sides["jaxrl"])]
        for name, form in (("SB3", "**{:.3g}**"), ("SBX", "**{:.3g}**"), ("Bare", "{:.0%}")):
            side = peers.get(name)
            cells += [_rate(side), form.format(rate / side["rate"]["median"])] if side else ["", ""]
        lines.append(cells)
    header = ["Steps/s", "jaxrl", "SB3", "Ratio", "SBX", "Ratio", "Bare environment", "Share left"]
    return _table(header, lines)


def _sweeps(rows: Figures, ceilings: dict[str, float]) -> str:
    by_sizes: dict[tuple[str, ...], list[list[str]]] = {}
    for row, sides in rows.items():
        cells = [f"{_rate(side)} ({_share(side, ceilings)})" for side in sides.values()]
        by_sizes.setdefault(tuple(sides), []).append([row, *cells])
    return "\n\n".join(
        _table(["Steps/s (floor)", *(f"{int(size):,}" for size in sizes)], lines)
        for sizes, lines in by_sizes.items()
    )


def _launches(rows: Figures) -> str:
    [sides] = rows.values()
    lines = [
        [
            name,
            "{median:.1f} ({lowest:.1f} to {highest:.1f})".format(**side["seconds"]),
            f"{side['steps']:,}",
            ", ".join(f"{value:.1f}{' (short)' * (value < 40)}" for value in side["returns"]),
            _megabytes(side),
        ]
        for name, side in sides.items()
    ]
    return _table(["Library", "Seconds", "Steps", "Returns", "Peak, MB"], lines)


def _rate(side: Figures) -> str:
    rate = side["rate"]
    return f"{short(rate['median'])} ±{(rate['highest'] - rate['lowest']) / 2 / rate['median']:.0%}"


def _share(side: Figures, ceilings: dict[str, float]) -> str:
    share = floor_seconds(side, ceilings) * side["rate"]["median"]
    return f"{share:.0%}" if share >= 0.005 else "<1%"


def _megabytes(side: Figures) -> str:
    """Of the accelerator, marked D, if the side used one; else of the host."""
    peaks = side["peak_megabytes"]
    return f"{peaks['device']:,.0f} D" if "device" in peaks else f"{peaks['host']:,.0f}"


def _plain(value: Any) -> Any:
    """Of sides that only state a size, that size."""
    if not isinstance(value, dict):
        return value
    return value.get("bytes_per_transition") or {key: _plain(x) for key, x in value.items()}


def _table(header: Sequence[str], lines: Iterable[Sequence[str]], words: int = 1) -> str:
    rule = "|" + "---|" * words + "--:|" * (len(header) - words)
    head, *body = (f"| {' | '.join(cells)} |" for cells in (header, *lines))
    return "\n".join([head, rule, *body])
