"""Splitting and assembling a 2 GB file with the real steps and botocore: CPU time, calls, bytes and memory."""

import json
import math
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import groupby
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.on_disk import SETTINGS, OnDisk
from benchmarks.report import Report, Row, markdown
from benchmarks.workload import MODEL, Workload, prose
from headrace.aws import scratch
from headrace.aws.stack import quiet_the_collector
from headrace.batches.assemble import assemble
from headrace.batches.create import Options, new_batch
from headrace.batches.gather import SHARDS_AT_ONCE
from headrace.batches.shard_lines import read_lines
from headrace.batches.split import split
from headrace.batches.stages import Call
from headrace.domain.batches import Batch
from headrace.domain.files import File, Location
from headrace.domain.models import Model
from headrace.domain.results import Tally
from headrace.domain.shards import Shard

BATCH = "batch_0"
FLUSH_LINES = 50  # a lane of 250 calls of 5 s each
MAX_PEAK_MB, MAX_GROWTH = 512, 12

# For the estimate of AWS's time.
LARGEST_BATCH = 20_000_000
MOST_MINUTES = {7: 15, 40: 5}  # by ParallelFunctions: its default, and its maximum
SLOWER_CORE, MB_A_SECOND, S3_SECONDS, DYNAMODB_SECONDS = 2, 75, 0.025, 0.005

BRANCHES, ALONE = "in branches", "between them"

Spent = dict[str, float]
Figures = dict[str, Any]  # the peak, and what was spent in branches and between them


def planning(scale: float) -> Report:
    lines = round(2_000_000 * scale)
    small, large = _measure(lines // 10), _measure(lines)
    rows = []
    for step, figures in large.items():
        growth = _cpu_seconds(figures) / _cpu_seconds(small[step])
        rows.append(
            Row(
                f"{step} {lines:,} lines: memory; CPU over a tenth's",
                f"{figures['peak_mb']:.0f} MB; {growth:.1f} times",
                must=f"{MAX_PEAK_MB} MB; {MAX_GROWTH} times",
                met=figures["peak_mb"] < MAX_PEAK_MB and growth <= MAX_GROWTH,
            )
        )
        minutes = {functions: _minutes_on_aws(figures, lines, functions) for functions in MOST_MINUTES}
        rows.append(
            Row(
                f"… {LARGEST_BATCH:,} lines on AWS, on paper: on {' and on '.join(map(str, minutes))} functions",
                " and ".join(f"{each:.1f}" for each in minutes.values()) + " minutes",
                must=" and ".join(map(str, MOST_MINUTES.values())),
                met=all(minutes[functions] < most for functions, most in MOST_MINUTES.items()),
            )
        )
    columns = {"CPU seconds": "seconds", "S3 MB": "megabytes", "S3 calls": "s3", "DynamoDB calls": "dynamodb"}
    cells = [
        [f"{step}, {where}", *(f"{figures[where][name]:,.0f}" for name in columns.values())]
        for step, figures in large.items()
        for where in (BRANCHES, ALONE)
    ]
    return Report(rows, {"small": small, "large": large}, markdown([f"{lines:,} lines", *columns], cells))


def _cpu_seconds(figures: Figures) -> float:
    return float(figures[BRANCHES]["seconds"] + figures[ALONE]["seconds"])


def _minutes_on_aws(figures: Figures, lines: int, functions: int) -> float:
    """As if a function did nothing else while it waited for AWS."""

    def seconds(spent: Spent) -> float:
        # Most of the S3 calls read runs and packs, and most of DynamoDB's read shards' rows.
        calls = spent["s3"] * S3_SECONDS / scratch.AT_ONCE + spent["dynamodb"] * DYNAMODB_SECONDS / SHARDS_AT_ONCE
        return spent["seconds"] * SLOWER_CORE + spent["megabytes"] / MB_A_SECOND + calls

    return (seconds(figures[BRANCHES]) / functions + seconds(figures[ALONE])) * LARGEST_BATCH / lines / 60


def _measure(lines: int) -> dict[str, Figures]:
    """Each step runs in a process of its own, so that the peak is that step's."""
    workload = Workload(lines)
    with TemporaryDirectory() as name, ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        folder = Path(name)
        pool.submit(_open, folder, workload).result()
        splitting = pool.submit(_run, folder, split).result()
        pool.submit(_answer, folder).result()
        assembling = pool.submit(_run, folder, assemble).result()
        with (folder / SETTINGS.output_bucket / "out" / "output.jsonl").open("rb") as output:
            workload.audit(output, iter(()), lambda prompt, answer: answer.endswith(prompt[-20:]))
    return {"Splitting": splitting, "Assembling": assembling}


def _open(folder: Path, workload: Workload) -> None:
    stack = OnDisk(folder).stack
    (folder / "input").mkdir()
    size = workload.write(folder / "input" / "in.jsonl").stat().st_size
    stack.models.put(Model(name=MODEL, url="http://127.0.0.1/v1"), 0)
    file = File("file", "owner", "in.jsonl", "batch", size, Location("input", "in.jsonl"), 0, 0)
    stack.state.create(new_batch(stack, BATCH, file, Options(output_prefix="out")))


def _run(folder: Path, step: Callable[..., Any]) -> Figures:
    """As the state machine runs it, but one branch after the other."""
    quiet_the_collector()
    disk = OnDisk(folder)

    totals = {where: dict.fromkeys(_spent(disk), 0.0) for where in (BRANCHES, ALONE)}

    def call(where: str, **options: Any) -> Any:
        before = _spent(disk)
        outcome = step(disk.stack, disk.stack.state.need(Batch.at(BATCH)), Call(math.inf, **options))
        for name, now in _spent(disk).items():
            totals[where][name] += now - before[name]
        return outcome

    while (outcome := call(ALONE, may_branch=True)).again:
        for branch in outcome.branches:
            call(BRANCHES, branch=branch)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"peak_mb": peak / 1e6, **totals}


def _spent(disk: OnDisk) -> Spent:
    calls = disk.calls
    return {
        "seconds": time.process_time() - disk.seconds,
        "megabytes": calls["bytes"] / 1e6,
        "s3": calls["GetObject"] + calls["PutObject"] + calls["UploadPart"],
        "dynamodb": sum(calls[name] for name in ("GetItem", "BatchGetItem", "PutItem", "Query")),
    }


def _answer(folder: Path) -> None:
    """Stand in for the workers, with answers of 2 KB."""
    stack = OnDisk(folder).stack
    batch = stack.state.change(Batch.at(BATCH), lambda latest: latest.start(stack.now()))
    (backlog,) = batch.backlogs()
    for number in range(backlog.shards):
        lines, size = read_lines(stack, backlog, number, -1), 0
        for flush, members in groupby(enumerate(lines), key=lambda pair: pair[0] // FLUSH_LINES):
            texts = {line.position: _result(line.id, line.custom_id, line.body) for _, line in members}
            stack.rows.put(backlog.shard_id(number), 1, flush, texts, backlog.keep_until)
            size += sum(map(len, texts.values()))
        shard = Shard(backlog.shard_id(number), len(lines), batch.keep_until, done=(1 << len(lines)) - 1)
        shard.tally = Tally(completed=len(lines), size=size)
        stack.state.create(shard)
        backlog.opened, backlog.closed = number + 1, backlog.closed + shard.tally
    stack.state.create(backlog)
    stack.state.change(batch.key, lambda latest: latest.finalize("completed", stack.now()))


def _result(line_id: str, custom_id: str, body: bytes) -> bytes:
    answer = prose(int(custom_id[1:]), 2000) + json.loads(body)["messages"][0]["content"][-20:]
    response = {"status_code": 200, "request_id": line_id, "body": {"choices": [{"message": {"content": answer}}]}}
    return json.dumps({"id": line_id, "custom_id": custom_id, "response": response, "error": None}).encode() + b"\n"
