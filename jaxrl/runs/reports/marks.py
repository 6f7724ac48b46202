"""What is said beside a score that cannot be taken at face value."""

from collections.abc import Iterable

from jaxrl.runs.store.log import Row, figures_of

CUT, HIDDEN_STATE, DIVERGED_LATER = "cut", "saw hidden state", "diverged later"

_COUNTS = ("eval_episodes", "eval_unfinished", "eval_hidden_state")


def marks_of(entries: Iterable[Row]) -> list[str]:
    """For a figure that comes from these evaluations or rows of metrics."""
    listed, marks = list(entries), []
    if any(entry.get("eval_unfinished") for entry in listed):
        marks.append(CUT)
    if any(entry.get("eval_hidden_state") or entry.get("hidden_state") for entry in listed):
        marks.append(HIDDEN_STATE)
    return marks


def marked(figure: str, marks: Iterable[str]) -> str:
    return " ".join([figure, *(f"({mark})" for mark in marks)])


def marked_figures(row: Row) -> dict[str, float]:
    """The numbers that a tracker plots against the step.

    A chart has no room for a mark, and a tracker may rank runs by a name. So the scores of an
    evaluation that failed or was cut are series of their own, under `failed/` or `cut/`.
    """
    prefix = "failed/" if "error" in row else "cut/" if row.get("eval_unfinished") else ""
    figures: dict[str, float] = {}
    for name, value in figures_of(row).items():
        is_score = name.startswith("eval_") and name not in _COUNTS
        # MLflow takes no booleans.
        figures[prefix + name if is_score else name] = int(value) if type(value) is bool else value
    return figures
