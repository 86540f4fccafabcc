"""`headrace usage`: who has used what."""

import csv
import re
import sys
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from headrace_cli.problems import Problem
from headrace_cli.terminal import AsJson, dollars, print_json, print_table

if TYPE_CHECKING:
    from headrace.domain.reports import UsageRow

_DAY = ["%Y-%m-%d"]
_VALUE_WORDS = r"true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-. ]?[0-9]+"
_COUNTS = ("requests", "input_tokens", "cached_tokens", "output_tokens")


def usage(
    start: Annotated[
        datetime | None, typer.Option(formats=_DAY, metavar="DAY", help="The first UTC day, such as 2027-01-01.")
    ] = None,
    end: Annotated[datetime | None, typer.Option(formats=_DAY, metavar="DAY", help="The last UTC day.")] = None,
    owner: Annotated[str | None, typer.Option(metavar="NAME", help="With an operator key, only this owner's.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show tokens and cost by day, owner and model. By default this month's."""
    from headrace_client import Headrace

    if as_csv and as_json:
        raise Problem("give either --csv or --json.", 2)
    with Headrace() as client:
        rows = client.usage(start.date() if start else None, end.date() if end else None, owner=owner)
    if as_json:
        print_json({"data": [row.model_dump() for row in rows]})
    elif as_csv:
        _print_csv(rows)
    elif rows:
        _print_table(rows)
    else:
        print("Nothing was used on those days.")


def _print_csv(rows: list["UsageRow"]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(("date", "owner", "model", *_COUNTS, "cost"))
    for row in rows:
        cost = "" if row.cost is None else f"{row.cost:.12f}".rstrip("0").rstrip(".")
        writer.writerow(
            (row.date, _as_text(row.owner), _as_text(row.model), *(getattr(row, it) for it in _COUNTS), cost)
        )


def _as_text(name: str) -> str:
    """A spreadsheet would run the name `=A1`, and turn `007`, `1e5`, `3-4` or `true` into something else."""
    is_plain = re.match(r"[^\W\d]", name) and not re.fullmatch(_VALUE_WORDS, name, re.IGNORECASE)
    return name if is_plain else f"'{name}"


def _print_table(rows: list["UsageRow"]) -> None:
    from headrace.domain.usage import total_cost

    def figures(rows: list["UsageRow"]) -> list[str | None]:
        counts = [f"{sum(getattr(row, name) for row in rows):,}" for name in _COUNTS]
        return [*counts, dollars(total_cost(row.cost for row in rows))]

    print_table(
        ("DATE", "OWNER", "MODEL", "REQUESTS", "INPUT", "CACHED", "OUTPUT", "COST"),
        [*((row.date, row.owner, row.model, *figures([row])) for row in rows), ("Total", "", "", *figures(rows))],
    )
