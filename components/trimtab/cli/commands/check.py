"""`trimtab check`."""

from trimtab.cli.arguments import File, Sets


def check(file: File, assignments: Sets = None) -> None:
    """Finds mistakes in a pipeline file, and shows what each column is used as."""
    from trimtab.cli.tables import show_check
    from trimtab.preflight.checks import check_pipeline
    from trimtab.spec.loading import load_pipeline, parse_assignments

    pipeline = load_pipeline(file, parse_assignments(assignments or []))
    show_check(file, pipeline, check_pipeline(pipeline))
