"""Answers that take minutes, on engines whose cache runs out. Most are eight times shorter than in life."""

import asyncio
from dataclasses import replace
from random import Random
from statistics import quantiles

import msgspec
import pytest

from benchmarks.engine import Hardware, Request, replay
from headrace.models.lanes import Lane
from tests.simulation.token_gpu import TokenGpu, request_of
from tests.simulation.world import World

GPU = Hardware(places=1000, cache_tokens=20_000, chunk_tokens=2048, prompt_rate=10_000, attention_seconds=8e-7)
TIMEOUT = 75


def answers(count, median, *, read=40, spread=0.5):
    random = Random(count)
    return [f"{read}>{round(median * min(random.lognormvariate(0, spread), 2.5))}" for _ in range(count)]


def serving(hardware=GPU, *, gauges=True, replicas=1, cap="auto", timeout=TIMEOUT, seed=1, **settings):
    world = World(seed, cap=cap, timeout=timeout, worker_seconds=1.5 * timeout)
    world.serve(*(gpus := [TokenGpu(world, hardware, gauges=gauges) for _ in range(replicas)]), **settings)
    return world, *gpus


def over_the_best_cap(world, gpu, batch, caps=(40, 48, 56, 64, 80), hardware=GPU):
    """Every line was answered, none timed out, and none was taken back more than three times."""
    assert (batch.tally.completed, gpu.timeouts) == (len(world.prompts[batch.id]), 0)
    assert max(gpu.asked[prompt] for prompt in world.prompts[batch.id]) <= 4
    requests = [request_of(prompt) for prompt in gpu.asked if batch.id in prompt]
    return gpu.seconds / min(replay(hardware, requests, cap) for cap in caps)


@pytest.mark.parametrize(
    ("cap", "gauges", "most"), [("auto", True, 1.05), ("auto", False, 1.12), (512, True, 1.12), (512, False, 1.12)]
)
def test_the_cache_is_filled_but_not_flooded_through_hand_overs(cap, gauges, most):
    world, gpu = serving(cap=cap, gauges=gauges)
    batch = world.run(world.ended(world.submit(answers(900, 450))))
    assert over_the_best_cap(world, gpu, batch) <= most
    assert len(world.workers) > 4


@pytest.mark.parametrize("gauges", [True, False])
def test_long_answers_straight_after_short_ones(gauges):
    world, gpu = serving(gauges=gauges)

    async def one_after_the_other():
        await world.ended(world.submit(answers(1500, 10)))
        gpu.first_arrival = None
        return await world.ended(world.submit(answers(600, 450)))

    assert over_the_best_cap(world, gpu, world.run(one_after_the_other())) <= 1.15


@pytest.mark.parametrize("gauges", [True, False])
def test_long_prompts(gauges):
    world, gpu = serving(gauges=gauges)
    batch = world.run(world.ended(world.submit(answers(200, 100, read=1500))))
    assert over_the_best_cap(world, gpu, batch, caps=(11, 12, 13, 16)) <= 1.1


@pytest.mark.parametrize(
    ("cap", "gauges", "seed"),
    [("auto", True, 1), (64, True, 1), (64, False, 1), *(("auto", False, seed) for seed in range(4))],
)
def test_answers_that_take_most_of_the_timeout_on_four_places(cap, gauges, seed):
    """Without gauges, probes meet hand-overs and checks, in an order that the seed decides."""
    small = Hardware(places=4, step_seconds=0.05)
    world, gpu = serving(small, cap=cap, gauges=gauges, seed=seed)
    batch = world.run(world.ended(world.submit(answers(16, 850, spread=0.12))))
    assert over_the_best_cap(world, gpu, batch, caps=[4], hardware=small) <= 1.15
    assert world.stack.state.get(Lane.at("model", 1)) is None  # a hand-over does not make a lane look full


def test_answers_of_thirty_thousand_tokens():
    large = replace(GPU, cache_tokens=300_000, step_seconds=0.001, attention_seconds=2e-9)
    world, gpu = serving(large, timeout=120)  # one takes a minute on the full engine
    batch = world.run(world.ended(world.submit(answers(20, 30_000, spread=0.05))))
    assert over_the_best_cap(world, gpu, batch, caps=(8, 10, 12), hardware=large) <= 1.2


def test_a_line_that_would_time_out_alone_is_sent_twice_and_its_error_names_the_fix():
    world, gpu = serving()
    batch = world.run(world.ended(world.submit([*answers(100, 100), "40>9000"])))
    (error,) = world.files(batch)[1]
    assert (error["error"]["code"], gpu.asked[error["custom_id"]]) == ("request_timeout", 2)
    assert "Raise the model's request_timeout_seconds" in error["error"]["message"]


def test_a_shared_server_keeps_room_beside_long_answers():
    world, gpu = serving(shared=True)
    batch_id, others = world.submit(answers(400, 450)), []

    async def call_twice_a_second():
        while not world.batch(batch_id).ended:
            others.append(asyncio.create_task(gpu.generate(Request([], 60, 10))))
            await asyncio.sleep(world.random.expovariate(2))
        return await asyncio.gather(*others)

    waits = world.run(call_twice_a_second())
    assert (quantiles(waits, n=20)[-1] <= 0.25, max(waits) <= 1.5) == (True, True)
    assert over_the_best_cap(world, gpu, world.batch(batch_id)) <= 1.2


def test_a_small_batch_fills_a_fleet_that_one_lane_cannot():
    world, *gpus = serving(Hardware(step_seconds=0.2), replicas=8, timeout=600)
    world.submit(["40>200"] * 2000)
    world.run(asyncio.sleep(15))  # three lanes open in turn, and no answer has ended yet
    assert sum(gpu.peak for gpu in gpus) > 1850


def test_the_lease_of_a_lane_with_64_replicas_stays_small():
    world, *_ = serving(Hardware(places=2, step_seconds=0.2), replicas=64, timeout=20)
    world.submit(["40>90"] * 200)
    world.run(asyncio.sleep(9))
    lane = world.stack.state.need(Lane.at("model", 0))
    assert (len(lane.shares), len(msgspec.json.encode(lane)) < 3000) == (2, True)


def test_a_worker_that_has_no_cpu_left_gets_a_second_lane():
    world, _ = serving(Hardware(places=50))
    world.submit(answers(3000, 100))

    async def hog_the_cpu():
        await asyncio.sleep(5)
        assert world.stack.state.get(Lane.at("model", 1)) is None
        while world.loop.time() < 25:
            world.loop.select(0.6)
            await asyncio.sleep(0.01)
        return world.stack.state.get(Lane.at("model", 1))

    assert world.run(hog_the_cpu()).holder
