"""What Headrace is measured against. Each peer reads the input file and writes result files, in a fresh process."""

import asyncio
import json
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp

from benchmarks.workload import MODEL, Judge, Workload

Json = dict[str, Any]
Send = Callable[[list[Json]], Awaitable[list[Json | None]]]  # bodies to replies, with None for a failure
Peer = Callable[[str, str, int], Send]
TIMEOUT = 600


@dataclass(frozen=True)
class PeerRun:
    seconds: float
    cpu_seconds: float
    failed: int


def bare_loop(url: str, served_name: str, concurrency: int, replicas: Sequence[tuple[str, int]] = ()) -> Send:
    """No retries, no storage and no limiter: the most that a Python client can do."""

    async def send(bodies: list[Json]) -> list[Json | None]:
        replies: list[Json | None] = [None] * len(bodies)
        waiting = enumerate(bodies)

        async def keep_calling(url: str) -> None:
            for index, body in waiting:
                async with session.post(f"{url}/chat/completions", json=body | {"model": served_name}) as response:
                    reply = await response.json()
                    replies[index] = reply if response.ok else None

        connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(TIMEOUT)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
            servers = [(url, concurrency), *replicas]
            await asyncio.gather(*(keep_calling(each) for each, calls in servers for _ in range(calls)))
        return replies

    return send


def lm_deluge(url: str, served_name: str, concurrency: int) -> Send:
    # Imported here, so that the bare loop's process does without it.
    from lm_deluge import Conversation, LLMClient
    from lm_deluge.models import register_model, registry

    os.environ["BENCHMARK_API_KEY"] = "dummy"
    registry.clear()  # it can then name no server but ours
    register_model(MODEL, served_name, url, "BENCHMARK_API_KEY")

    async def send(bodies: list[Json]) -> list[Json | None]:
        client = LLMClient(
            MODEL,
            max_concurrent_requests=concurrency,
            max_requests_per_minute=10**9,
            max_tokens_per_minute=10**12,
            request_timeout=TIMEOUT,
            max_new_tokens=bodies[0]["max_tokens"],
            temperature=bodies[0]["temperature"],
        )
        prompts = [Conversation.from_openai_chat(body["messages"]) for body in bodies]
        responses = await client.process_prompts_async(prompts, show_progress=False)
        return [None if response.is_error else response.raw_response for response in responses]

    return send


def saturate(url: str, served_name: str, concurrency: int) -> Send:
    """With a concurrency of 0 it finds its own."""
    from saturate import Auto, Fixed, pump, read_output

    def run(bodies: list[Json]) -> list[Json | None]:
        with TemporaryDirectory() as folder:
            pump(
                [(str(index), body) for index, body in enumerate(bodies)],
                to_request=lambda body: body | {"model": served_name},
                parse=lambda reply: {"reply": json.dumps(reply)},
                endpoint=url,
                output=folder,
                window=Fixed(concurrency) if concurrency else Auto(),
                flush_every=1000,  # its default of 10 would spend its time on small files
            )
            replies = {int(index): json.loads(row["reply"]) for index, row in read_output(folder)}
        return [replies.get(index) for index in range(len(bodies))]

    return lambda bodies: asyncio.to_thread(run, bodies)  # it brings its own event loop


def run_peer(peer: Peer, work: Workload, url: str, concurrency: int, judge: Judge, served_name: str = MODEL) -> PeerRun:
    with TemporaryDirectory() as name, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        folder = Path(name)
        work.write(folder / "input")
        seconds, cpu_seconds = pool.submit(_timed, peer, (url, served_name, concurrency), folder).result()
        with (folder / "output").open("rb") as output, (folder / "errors").open("rb") as errors:
            return PeerRun(seconds, cpu_seconds, work.audit(output, errors, judge))


def _timed(peer: Peer, target: tuple[str, str, int], folder: Path) -> tuple[float, float]:
    send = peer(*target)
    began, cpu_began = time.monotonic(), time.process_time()
    with (folder / "input").open() as file:
        requests = [json.loads(line) for line in file]
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        replies = asyncio.run(send([request["body"] for request in requests]))
    with (folder / "output").open("w") as output, (folder / "errors").open("w") as errors:
        for request, reply in zip(requests, replies, strict=True):
            row = {"custom_id": request["custom_id"], "response": {"body": reply}}
            print(json.dumps(row), file=output if reply else errors)
    return time.monotonic() - began, time.process_time() - cpu_began
