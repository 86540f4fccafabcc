"""`headrace validate`: the splitter's checks, offline."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from headrace_cli.options import DefaultModel, Endpoint
from headrace_cli.problems import Problem
from headrace_cli.terminal import AsJson, counted, print_json, printable


def validate(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="One request a line.")],
    models: Annotated[Path | None, typer.Option(metavar="FILE", help="Check against this models file too.")] = None,
    model: DefaultModel = None,
    endpoint: Endpoint = None,
    as_json: AsJson = False,
) -> None:
    """Check an input file as the stack would, offline."""
    from headrace.domain.faults import MAX_FAULTS
    from headrace_client.validate import validate_file

    catalog = None
    if models:
        from headrace_cli.models.file import read_models

        catalog = {each.name: each.endpoints for each in read_models(models)}
    try:
        report = validate_file(file, catalog=catalog, endpoint=endpoint, model=model)
    except OSError as error:
        raise Problem(f"cannot read {file}: {error.strerror}.", 2) from error
    if as_json:
        print_json(asdict(report))
    else:
        for fault in report.errors:
            print(printable(fault.message))
        found = counted(len(report.errors), "fault") if report.errors else "no faults"
        stopped = " Reading stopped there." if len(report.errors) >= MAX_FAULTS else ""
        print(printable(f"{file}: {counted(report.requests, 'request')}, {found}.{stopped}"))
    raise typer.Exit(1 if report.errors else 0)
