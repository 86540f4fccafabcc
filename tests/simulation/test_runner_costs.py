"""What runners read and write, counted: while one is idle, and as they grow in number."""

import asyncio
from collections import Counter, defaultdict

from headrace.batches.plan import ordering
from headrace.batches.results.rows import Rows
from tests.simulation.loop import PROCESS
from tests.simulation.runners import join, sent, with_runners


class Counted:
    """The items that runners have read, and who has written each record."""

    def __init__(self, world, monkeypatch):
        self.units, self.writers = Counter(), defaultdict(set)
        for name in ("get_item", "batch_get_item", "query", "put_item"):
            monkeypatch.setattr(world.cloud, name, self._counting(name, getattr(world.cloud, name)))

    def _counting(self, name, call):
        def counted(**request):
            reply = call(**request)
            if (process := PROCESS.get()) and process.life and name == "put_item":
                self.writers[request["Item"]["pk"]["S"], request["Item"]["sk"]["S"]].add(process)
                self.units["write"] += (len(request["Item"]["data"]["S"]) + 150) // 1024 + 1
            elif process and process.life:
                (keys,) = [it["Keys"] for it in request.get("RequestItems", {}).values()] or [reply.get("Items")]
                self.units["read"] += len(keys or [1])
            return reply

        return counted


def test_an_idle_runner_costs_under_a_dollar_a_month_and_starts_within_five_seconds(monkeypatch):
    world = with_runners()
    runner, calls = join(world), Counted(world, monkeypatch)

    async def scenario():
        await asyncio.sleep(600)
        assert (0.625 * calls.units["write"] + 0.125 * calls.units["read"]) / 1e6 * 31 * 144 < 1
        await world.ended(world.submit(["plain"]))
        assert sent(runner)[0][0] < 600 + 5

    world.run(scenario())


def crowd_of(count, monkeypatch):
    """They join, share a small batch of slow lines, and leave."""
    world = with_runners(timeout=600)
    calls, runners = Counted(world, monkeypatch), []

    async def scenario():
        for _ in range(count):
            runners.append(join(world, drain=0))
            await asyncio.sleep(2 / count)
        await asyncio.sleep(1)
        joined = max(map(len, calls.writers.values()))
        world.submit(["hangs"] * 24 * count)
        await asyncio.sleep(6)
        for runner in world.random.sample(runners, count):
            runner.life.drain("")
        await asyncio.wait([runner.task for runner in runners])
        return joined

    assert world.run(scenario()) == 1
    assert all(map(sent, runners))
    return calls


def test_two_hundred_runners_share_a_small_batch_and_each_reads_no_more_than_one_of_forty(monkeypatch):
    few, many = crowd_of(40, monkeypatch), crowd_of(200, monkeypatch)
    assert many.units["read"] / 200 < 1.25 * few.units["read"] / 40
    assert many.units["write"] / 200 < 1.25 * few.units["write"] / 40
    assert max(len(writers) for (pk, _), writers in many.writers.items() if not pk.startswith("backlog#")) <= 8


def test_a_fast_runner_stores_a_shard_about_once_however_often_other_shards_end(monkeypatch):
    world, put, flushes = with_runners(), Rows.put, []
    monkeypatch.setattr(Rows, "put", lambda rows, shard, *rest: (flushes.append(shard), put(rows, shard, *rest)))
    monkeypatch.setattr(ordering, "MOST_LINES", 50)
    batch_id = world.submit(["plain"] * 2000)

    async def scenario():
        runner = join(world, latency=0.04)
        await world.ended(batch_id)
        seconds = sent(runner)[-1][0] - sent(runner)[0][0]
        assert len(set(flushes)) > 2 * seconds
        # Once when it ends, and at each tick for the one or two that are under way.
        assert len(flushes) <= len(set(flushes)) + 2 * seconds

    world.run(scenario())
