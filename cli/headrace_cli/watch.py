"""Progress on standard error: a bar on a terminal, and elsewhere a plain line now and then."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn, TransferSpeedColumn
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from headrace.domain.batch_view import BatchObject
from headrace.domain.batches import ENDED
from headrace_cli.client import Client
from headrace_cli.connection import Unavailable
from headrace_cli.terminal import duration, printable, say

PATIENCE_SECONDS = 600  # how long the API may be out of reach
LINE_SECONDS = 30  # between plain lines, while nothing but the counts changes


def upload(client: Client, path: Path, name: str | None = None) -> str:
    """Upload a file, showing progress. Returns its id."""
    name, size = name or path.name, path.stat().st_size
    if not _is_terminal():
        say(f"Uploading {name} ({size:,} bytes)")
    columns = TextColumn("uploading"), BarColumn(24), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not _is_terminal()) as bar:
        task = bar.add_task("", total=size)
        return str(client.upload(path, lambda sent: bar.advance(task, sent), filename=name)["id"])


def watch(client: Client, batch: BatchObject) -> BatchObject:
    """Follow a batch until it ends, showing progress. Returns it as it ended."""
    began = heard = time.monotonic()
    trouble = None
    with _bar() if _is_terminal() else _lines() as show:
        while batch.status not in ENDED:
            show(batch, trouble or (batch.progress.waiting_for if batch.progress else None))
            time.sleep(min(0.3 + (time.monotonic() - began) / 30, 5))  # each look is a Lambda invocation
            try:
                batch, trouble, heard = client.retrieve(batch.id), None, time.monotonic()
            except Unavailable as problem:
                if time.monotonic() - heard > PATIENCE_SECONDS:
                    raise
                trouble = f"the API to answer: {problem}"
    return batch


def pace(batch: BatchObject) -> str:
    """As in "120/900, 3 failed, 41.5/s, 19s left"."""
    counts, progress = batch.request_counts, batch.progress
    parts = [f"{counts.completed + counts.failed:,}/{counts.total:,}"] if counts.total else []
    if counts.failed:
        parts.append(f"{counts.failed:,} failed")
    if progress and progress.requests_per_second:
        parts.append(f"{progress.requests_per_second:,.{1 if progress.requests_per_second >= 1 else 2}f}/s")
    if progress and progress.seconds_left is not None:
        parts.append(f"{duration(progress.seconds_left)} left")
    return ", ".join(parts)


def _is_terminal() -> bool:
    return sys.stderr.isatty() and not Console(stderr=True).is_dumb_terminal


@contextmanager
def _bar() -> Iterator[Callable[[BatchObject, str | None], None]]:
    with Live(console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=5) as live:

        def show(batch: BatchObject, waiting_for: str | None) -> None:
            counts, row = batch.request_counts, Table.grid(padding=(0, 1))
            bar = ProgressBar(counts.total or None, counts.completed + counts.failed, width=24)
            row.add_row(Text(batch.status), bar, Text(pace(batch)))
            live.update(Group(row, Text(printable(f"waiting for {waiting_for}"), "dim")) if waiting_for else row)

        yield show


@contextmanager
def _lines() -> Iterator[Callable[[BatchObject, str | None], None]]:
    status, reason, said_at = "", None, 0.0

    def show(batch: BatchObject, waiting_for: str | None) -> None:
        nonlocal status, reason, said_at
        quiet = time.monotonic() - said_at
        if batch.status != status or quiet > (LINE_SECONDS if waiting_for == reason else 5):
            details = ", ".join(filter(None, (pace(batch), waiting_for and f"waiting for {waiting_for}")))
            say(f"{batch.status}: {details}" if details else batch.status)
            status, reason, said_at = batch.status, waiting_for, time.monotonic()

    yield show
