"""How an outcome shows in MLflow's lists, whose default columns hold no tag of ours.

A run's name must stay its id, since programs search by it. So the word goes in the Source column, and the dot beside
the name takes a colour.
"""

NOTE, SOURCE, COLOUR, OUTCOME = "mlflow.note.content", "mlflow.source.name", "mlflow.runColor", "trimtab.outcome"
UNDECIDED_COLOUR, _READY_COLOUR = "#c0cdd8", "#1d9a6c"

_COLOURS = {
    "promoted": "#3574dc",
    "held back": "#e0a100",
    "rejected": "#d1433b",
    "crashed": "#5d6878",
    "stopped": UNDECIDED_COLOUR,
}


def outcome_tags(pipeline_name: str, outcome: str, is_ready: bool = False) -> dict[str, str]:
    """The dot is green only for a run that is ready to ship."""
    colour = _READY_COLOUR if is_ready else _COLOURS[outcome]
    return {OUTCOME: outcome, SOURCE: f"{outcome} · {pipeline_name}", COLOUR: colour}
