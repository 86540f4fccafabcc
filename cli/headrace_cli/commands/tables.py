"""`headrace map` and `headrace embed`: a table in, and the same table out with answers."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from headrace_cli.options import BodyFields, read_body_fields
from headrace_cli.problems import Problem
from headrace_cli.terminal import AsJson, print_json, printable, say

if TYPE_CHECKING:
    from headrace_client import Summary, Trial

TableName = Annotated[
    str, typer.Argument(metavar="TABLE", help="CSV, TSV, xlsx, Parquet or JSONL: a file, a folder of parts, or s3://.")
]
ModelName = Annotated[str, typer.Option("--model", metavar="NAME", help="A registered model.")]
Output = Annotated[
    str | None, typer.Option("--output", "-o", metavar="FILE", help="Its name's ending gives the format.")
]
Sample = Annotated[int | None, typer.Option(min=1, metavar="N", help="Only show N rows, and estimate the rest.")]
Prefix = Annotated[str, typer.Option(metavar="TEXT", help="Goes before the new columns' names.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="Ask again, whatever is kept.")]
CacheFolder = Annotated[Path | None, typer.Option(metavar="DIR", help="Where answers are kept.")]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="Of a workbook.")]
Encoding = Annotated[str, typer.Option(metavar="NAME", help="Of a text file, such as cp1252.")]
NoEscape = Annotated[bool, typer.Option("--no-escape", help="Put no ' before a formula in CSV output.")]
Window = Annotated[str, typer.Option(metavar="TIME", help="From 10s to 7d.")]


def map_table(
    table: TableName,
    model: ModelName,
    prompt: Annotated[str, typer.Option(metavar="TEXT", help="Jinja, with a column as {{ text }}; or @FILE.")],
    output: Output = None,
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="A system prompt, like --prompt.")] = None,
    schema: Annotated[
        str | None, typer.Option("--schema", metavar="SCHEMA", help='A JSON Schema file, or "topic, urgency int".')
    ] = None,
    image: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Attach its files. Repeatable.")] = None,
    body: BodyFields = None,
    answers: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="For each row, as N rows.")] = 1,
    sample: Sample = None,
    prefix: Prefix = "",
    fresh: Fresh = False,
    cache: CacheFolder = None,
    sheet: Sheet = None,
    encoding: Encoding = "utf-8",
    no_escape: NoEscape = False,
    completion_window: Window = "24h",
    as_json: AsJson = False,
) -> None:
    """Ask a model about each row of a table. The answers become new columns.

    Equal requests are sent once, and answers are kept. After Ctrl-C, the same command picks up where it was.
    """
    from headrace_client import Headrace

    with _table_run(output, sample), Headrace(cache=cache) as client:
        result = client.map(
            table,
            model=model,
            prompt=_template("--prompt", prompt),
            system=system and _template("--system", system),
            schema=schema,
            image=image,
            answers=answers,
            output=output,
            sample=sample,
            body=read_body_fields(body),
            prefix=prefix,
            fresh=fresh,
            sheet=sheet,
            encoding=encoding,
            escape=not no_escape,
            completion_window=completion_window,
        )
    _report(result, output, as_json=as_json)


def embed(
    table: TableName,
    model: ModelName,
    column: Annotated[str, typer.Option(metavar="NAME", help="The column of text.")],
    output: Output = None,
    body: BodyFields = None,
    sample: Sample = None,
    prefix: Prefix = "",
    fresh: Fresh = False,
    cache: CacheFolder = None,
    sheet: Sheet = None,
    encoding: Encoding = "utf-8",
    no_escape: NoEscape = False,
    completion_window: Window = "24h",
    as_json: AsJson = False,
) -> None:
    """Embed a column of a table. The vectors become a new column, or a .npy file."""
    from headrace_client import Headrace

    with _table_run(output, sample), Headrace(cache=cache) as client:
        result = client.embed(
            table,
            model=model,
            column=column,
            output=output,
            sample=sample,
            body=read_body_fields(body),
            prefix=prefix,
            fresh=fresh,
            sheet=sheet,
            encoding=encoding,
            escape=not no_escape,
            completion_window=completion_window,
        )
    _report(result, output, as_json=as_json)


@contextmanager
def _table_run(output: str | None, sample: int | None) -> Iterator[None]:
    if output is None and sample is None:
        raise Problem("give -o FILE for the table with its answers, or try some rows with --sample 10.", 2)
    try:
        yield
    except KeyboardInterrupt:
        say("A batch that has started is not cancelled. The same command picks it up.")
        raise


def _template(option: str, given: str) -> str:
    if not given.startswith("@"):
        return given
    try:
        return Path(given[1:]).read_text("utf-8-sig")
    except OSError as error:
        raise Problem(
            f"{option}: cannot read {given[1:]}: {error.strerror}. Write an @ of your own as {{{{ '@' }}}}.", 2
        ) from error
    except UnicodeError as error:
        raise Problem(f"{option}: {given[1:]} is not UTF-8 text. Save it as that.", 2) from error


def _report(result: "Summary | Trial[Any]", output: str | None, *, as_json: bool) -> NoReturn:
    from headrace_cli.table_outcome import exit_status, print_rows, print_summary
    from headrace_client import Trial

    summary = result.summary if isinstance(result, Trial) else result
    if as_json:
        print_json(summary.to_json() | ({"estimate": asdict(result.estimate)} if isinstance(result, Trial) else {}))
        if isinstance(result, Trial):
            say(str(result.estimate))
    elif isinstance(result, Trial):
        print_rows(result.table)
        print_summary(summary)
        print(result.estimate)
    else:
        print_summary(summary)
        print(printable(f"Saved in {output}"))
    sys.exit(exit_status(summary))
