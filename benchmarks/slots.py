"""How well the endpoint is used: through hand-overs, at a capacity that is not known, and with shared prefixes."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.endpoint import Calls, Endpoint
from benchmarks.peers import Peer, bare_loop, lm_deluge, run_peer
from benchmarks.report import Report, Row
from benchmarks.serving import serving
from benchmarks.stack import BatchRun, fresh_stack, run_batch
from benchmarks.workload import Workload

PLOT_STEP = 0.1


def handovers(scale: float) -> Report:
    endpoint, work = Endpoint(slots=64, latency=0.5, spread=0.9), Workload(round(9600 * scale))
    # With these two limits, worker/policy/timetable.py calls a successor after 20 s.
    model, parameters = {"max_concurrency": 64, "request_timeout_seconds": 10}, {"WorkerTimeoutSeconds": 42}
    calls, run = _headrace(endpoint, work, model, parameters)
    (bare, _), (deluge, _) = _peers(endpoint, work, 64, 64)
    busy = [each.busy(64) for each in (calls, bare, deluge)]
    first, last = min(calls.started), max(calls.started)
    times = [round(taken - first, 2) for taken in run.lanes_taken[1:] if taken < last]
    met = busy[0] >= 0.95 and len(times) >= 3 and calls.peak <= 64 and not run.failed
    row = Row(
        "Slots busy, 64 slots, long-tailed latency",
        f"{busy[0]:.1%}, {len(times)} hand-overs",
        *(f"{share:.1%}" for share in busy[1:]),
        "95%, 3 hand-overs",
        "99%",
        met,
    )
    figures = {"busy": busy, "peak": calls.peak, "failed": run.failed, "handovers": times, "slots": 64}
    return Report([row], figures | {"step": PLOT_STEP, "in_flight": calls.in_flight(PLOT_STEP)})


def capacity(scale: float) -> Report:
    endpoint, work = Endpoint(slots=24, latency=0.25, spread=0.5, refuses=True), Workload(round(3000 * scale))
    calls, run = _headrace(endpoint, work, {"max_concurrency": 256})
    # The bare loop has no limiter. It is told the capacity, and so shows what there is to reach.
    seen, failed = zip((calls, run.failed), *_peers(endpoint, work, endpoint.slots, 256), strict=True)
    busy = [each.busy(endpoint.slots) for each in seen]
    refused = [each.refused / (each.refused + len(each.started)) for each in seen]
    rows = [
        Row("Slots busy, capacity unknown", *(f"{share:.1%}" for share in busy), "85%", "95%", busy[0] >= 0.85),
        Row("… calls refused with 429", *(f"{share:.1%}" for share in refused), "10% at most", "", refused[0] <= 0.1),
        Row(f"… lines failed, of {work.lines:,}", *(f"{count:,}" for count in failed), "0", "", not failed[0]),
    ]
    return Report(rows, {"busy": busy, "refused": refused, "failed": failed})


def prefixes(scale: float) -> Report:
    endpoint, work = Endpoint(slots=8, latency=0.02, prefix_cache=8), Workload(round(2000 * scale), system_prompts=40)
    calls, run = _headrace(endpoint, work, {"max_concurrency": 8})
    (bare, _), (deluge, _) = _peers(endpoint, work, 8, 8)
    hits = [each.prefix_hits / len(each.started) for each in (calls, bare, deluge)]
    cells, met = (f"{share:.1%}" for share in hits), hits[0] >= 0.9 and not run.failed
    return Report([Row("Prefix cache hits, 40 system prompts", *cells, "90%", "96%", met)], {"hits": hits})


def _headrace(
    endpoint: Endpoint, work: Workload, model: dict[str, Any], parameters: dict[str, Any] | None = None
) -> tuple[Calls, BatchRun]:
    with serving(endpoint) as server, fresh_stack({"url": server.url, **model}, parameters) as stack:
        run = run_batch(stack, work, endpoint.gave)
        return server.calls(), run


def _peers(endpoint: Endpoint, work: Workload, *concurrencies: int) -> list[tuple[Calls, int]]:
    """Each one's calls and failed lines. They mostly wait, so they run side by side, each on its own endpoint."""

    def run(peer: Peer, concurrency: int) -> tuple[Calls, int]:
        with serving(endpoint) as server:
            failed = run_peer(peer, work, server.url, concurrency, endpoint.gave).failed
            return server.calls(), failed

    with ThreadPoolExecutor() as pool:
        return list(pool.map(run, (bare_loop, lm_deluge), concurrencies))
