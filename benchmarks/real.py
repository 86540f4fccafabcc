"""The real small model, through Headrace and through the bare loop."""

import sys
from dataclasses import asdict

from benchmarks.peers import bare_loop, run_peer
from benchmarks.report import Report, Row
from benchmarks.stack import fresh_stack, run_batch
from benchmarks.workload import Workload
from headrace_cli.local.small_model import small_models


def real(scale: float) -> Report:
    work = Workload(round(96 * scale), prompt_length=200, max_tokens=32, temperature=0)
    with small_models(embeddings=False, say=lambda text: print(text, file=sys.stderr)) as (model,):
        url, name, cap = str(model.url), model.upstream_name, model.max_concurrency
        warm_up = Workload(cap, prompt_length=20, max_tokens=4)
        with fresh_stack({"url": url, "served_name": name, "max_concurrency": cap}) as stack:
            run_batch(stack, warm_up, is_text)  # loads the model, too
            run = run_batch(stack, work, is_text)
        bare = run_peer(bare_loop, work, url, cap, is_text, name)
    rate, limit = 60 * work.lines / run.seconds, 60 * work.lines / bare.seconds
    rows = [
        Row(f"Lines a minute, {name}", f"{rate:.0f} ({rate / limit:.2f} of the loop)", f"{limit:.0f}"),
        Row(f"… lines failed, of {work.lines}", str(run.failed), str(bare.failed), must="0", met=not run.failed),
    ]
    return Report(rows, {"headrace": asdict(run), "bare": asdict(bare)})


def is_text(_prompt: str, answer: str) -> bool:
    """A real model's answer depends on what else is in its batch, so it cannot be foretold."""
    return isinstance(answer, str)
