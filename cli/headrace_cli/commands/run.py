"""`headrace run`: from an input file to its result files."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from headrace_cli.problems import Problem
from headrace_cli.terminal import AsJson, say


class OnInvalidLine(StrEnum):
    fail = "fail"
    skip = "skip"


def run(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="One request a line, of any size.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Where the result files go.")],
    completion_window: Annotated[str, typer.Option(metavar="TIME", help="From 10s to 7d.")] = "24h",
    on_invalid_line: Annotated[
        OnInvalidLine, typer.Option(help="Fail the batch, or put the line into errors.jsonl.")
    ] = OnInvalidLine.fail,
    metadata: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A label. Repeatable.")] = None,
    as_json: AsJson = False,
) -> None:
    """Upload a file, follow its batch, and save the results.

    They go to DIR/output.jsonl and DIR/errors.jsonl. Ctrl-C leaves the batch going.
    """
    from headrace.domain.batches import window_seconds
    from headrace_cli import outcome, results, watch
    from headrace_cli.client import open_client
    from headrace_cli.connection import Refused

    labels = _read_metadata(metadata or [])
    try:
        window_seconds(completion_window)
    except ValueError as error:
        raise Problem(str(error), 2) from error
    with open_client() as client:
        with _on_disk(file) as path:
            endpoint = _endpoint(path, file)
            results.prepare(output)
            file_id = watch.upload(client, path, file.name)
        try:
            batch = client.create(
                file_id, endpoint, completion_window=completion_window, on_invalid_line=on_invalid_line, metadata=labels
            )
        except Refused:
            with suppress(Problem):
                client.delete_file(file_id)
            raise
        say(f"Started {batch.id}")
        outcome.see_through(client, batch, output, as_json=as_json)


def _read_metadata(given: list[str]) -> dict[str, str]:
    for each in given:
        if not all(each.partition("=")[:2]) or each != each.encode(errors="replace").decode():
            raise Problem(f'--metadata "{each}" is not NAME=VALUE. Write it as in team=search.', 2)
    return dict(each.split("=", 1) for each in given)


@contextmanager
def _on_disk(file: Path) -> Iterator[Path]:
    """The file itself, or a copy of a pipe, since an upload must know its size."""
    try:
        source = file.open("rb")
    except OSError as error:
        raise Problem(f"cannot read {file}: {error.strerror}.", 2) from error
    with source, TemporaryDirectory(prefix="headrace-") as folder:
        if file.is_file():
            yield file
        else:
            with (path := Path(folder, "input")).open("wb") as copy:
                shutil.copyfileobj(source, copy)
            yield path


def _endpoint(path: Path, given_as: Path) -> str:
    from headrace_cli.validate import first_endpoint, validate_file

    if endpoint := first_endpoint(path):
        return endpoint
    raise Problem(f"{given_as} holds no usable request: {validate_file(path).errors[0].message}")
