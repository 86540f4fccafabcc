"""Runners, beside the Lambda workers on the same jobs."""

import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from statistics import median

from benchmarks.cost import cost
from benchmarks.endpoint import Endpoint
from benchmarks.engine import Hardware
from benchmarks.gpu import AUTO, Job
from benchmarks.gpu_server import Gpu
from benchmarks.peers import lm_deluge, run_peer
from benchmarks.report import Report, Row
from benchmarks.serving import Serving, serving
from benchmarks.shapes import DocumentQuestions
from benchmarks.stack import WITH_RUNNERS, fresh_stack, register, run_batch, runner
from benchmarks.throughput import CONCURRENCY, WARM_UP
from benchmarks.workload import MODEL, Judge, Workload
from tests.support.local import Local

FAST = Hardware(prompt_rate=18_000, cache_tokens=200_000)
SLOW = Hardware(prompt_rate=6000, cache_tokens=120_000, places=64, step_seconds=0.02)
LAMBDA = "… with Lambda workers"
ROUNDS = 3  # a shared core's speed drifts by more than the clients differ


def runners(scale: float) -> Report:
    gpu, documents = Gpu(), round(1200 * scale)
    work = DocumentQuestions(8 * documents, documents=documents)
    fast, slow = replace(gpu, hardware=FAST), replace(gpu, hardware=SLOW)
    with fresh_stack({}) as stack:
        unequal = [_gpu_time(stack, Job(name, work, (fast, slow))) for name in ("runners", "lambda")]
        replaced = _with_one_replaced(stack, Job("replaced", work, (slow,)), kill_after=15 * scale)
    rounds = [_rates(Workload(round(100_000 * scale))) for _ in range(ROUNDS)]
    *rates, deluge = map(median, zip(*rounds, strict=True))
    ratios = [median(each[client] / each[-1] for each in rounds) for client in range(len(rates))]
    dollars = [cost(scale, with_a_runner=each).figures["dollars_per_million"] for each in (True, False)]
    workers, alone = (f"{rate:,.0f} ({ratio:.2f} of lm-deluge)" for rate, ratio in zip(rates, ratios, strict=True))
    rows = [
        _at_most("GPU time over the ideal: two unequal runners, shared documents", unequal[0], 1.2, 1.05),
        Row(LAMBDA, f"{unequal[1]:.2f}"),
        _at_most("GPU time over the ideal: four runners, one killed and replaced", replaced, 1.25, 1.08),
        Row("Lines a second, one runner", alone, "", f"{deluge:,.0f}", "1.0 of lm-deluge", "1.5", ratios[1] >= 1),
        Row(LAMBDA, workers),
        _at_most("AWS cost per million requests, one runner", dollars[0], 1.1, 0.9, "$"),
        Row(LAMBDA, f"${dollars[1]:.2f}"),
    ]
    return Report(rows, {"unequal": unequal, "replaced": replaced, "rates": rounds, "dollars": dollars})


def _at_most(measure: str, figure: float, must: float, aim: float, unit: str = "") -> Row:
    return Row(measure, f"{unit}{figure:.2f}", must=f"{unit}{must:.2f}", aim=f"{unit}{aim:.2f}", met=figure <= must)


def _run(stack: Local, name: str, work: Workload, judge: Judge) -> float:
    run = run_batch(stack, replace(work, model=name), judge)
    if run.failed:
        raise AssertionError(f"{name}: {run.failed} lines failed against a server that answers every call.")
    return run.seconds


def _span(servers: list[Serving]) -> tuple[float, float]:
    uses = [server.calls() for server in servers]
    return min(use.first_arrival for use in uses), max(use.last_end for use in uses)


def _gpu_time(stack: Local, job: Job) -> float:
    with ExitStack() as running:
        servers = [running.enter_context(serving(gpu)) for gpu in job.gpus]
        if job.title == "runners":
            register(stack, job.title, WITH_RUNNERS)
            for server in servers:
                running.enter_context(runner(stack, job.title, server.url))
        else:
            register(stack, job.title, {"url": [server.url for server in servers], "served_name": MODEL, **AUTO})
        _run(stack, job.title, job.work, job.gpus[0].gave)
        first, last = _span(servers)
    return (last - first) / job.ideal_seconds()


def _with_one_replaced(stack: Local, job: Job, kill_after: float) -> float:
    """The new GPU counts from the moment that the old one is lost, so four are up throughout."""
    register(stack, job.title, WITH_RUNNERS)
    with ExitStack() as running:
        *first_four, spare = servers = [running.enter_context(serving(job.gpus[0])) for _ in range(5)]
        victim, *_ = [running.enter_context(runner(stack, job.title, server.url)) for server in first_four]

        def kill_and_replace() -> None:
            time.sleep(kill_after)
            victim.kill()
            running.enter_context(runner(stack, job.title, spare.url))

        (killer := threading.Thread(target=kill_and_replace)).start()
        _run(stack, job.title, job.work, job.gpus[0].gave)
        killer.join()
        first, last = _span(servers)
    return 4 * (last - first) / job.ideal_seconds()


def _rates(work: Workload) -> list[float]:
    """Of the Lambda workers, a runner and lm-deluge. The last two run back to back, to meet the same cores' speed."""
    endpoint, seconds = Endpoint(slots=CONCURRENCY), []
    with serving(endpoint) as server:
        with fresh_stack({"url": server.url, "max_concurrency": CONCURRENCY}) as stack:
            register(stack, "far", WITH_RUNNERS)
            with runner(stack, "far", server.url, "--max-concurrency", CONCURRENCY):
                for name in (MODEL, "far"):
                    _run(stack, name, WARM_UP, endpoint.gave)
                    seconds.append(_run(stack, name, work, endpoint.gave))
        seconds.append(run_peer(lm_deluge, work, server.url, CONCURRENCY, endpoint.gave).seconds)
    return [work.lines / each for each in seconds]
