"""What each format version stored still opens whole. A file in formats/ is a stack caught at work.

Never change a line of one. A new kind of record gets a line at the end of the latest.
"""

import json
from base64 import b64decode
from dataclasses import replace
from pathlib import Path
from random import Random

import msgspec
import pytest

from headrace.batches.batch import Batch
from headrace.batches.erase.erasures import BatchErasure, FileErasure
from headrace.batches.files import File, Upload
from headrace.batches.intake.receipts import Receipt
from headrace.batches.progress.history import History, Totals
from headrace.batches.results.rows import Rows
from headrace.batches.shards.backlog import Backlog
from headrace.batches.shards.shard import Shard, Tally, bits
from headrace.batches.stages import Branches
from headrace.batches.steering.controls import Controls, ModelPause
from headrace.batches.tags import Bookmark, Tag, Tagging
from headrace.batches.usage.meters import DailyUsage, Meter
from headrace.jobs.job import Job, JobRoster
from headrace.jobs.kept import AnswerSet, KeptOutline
from headrace.models.lane_reports import LaneReport
from headrace.models.lanes import Lane
from headrace.models.managed.deployment import Deployment
from headrace.models.managed.weights import Weights
from headrace.models.registrations import LaterSettings, Profile, Registration
from headrace.models.runners import Census, Runner
from headrace.owners.api_key import ApiKey, KeyUse
from headrace.owners.erased import ErasedOwner
from headrace.owners.owner import Owner, OwnerLimits, Roster
from headrace.owners.places import OwnerPlaces
from headrace.store.records import FORMAT, Key, NamedRecord, Record, RecordById
from headrace.worker.failures.quarantine import Quarantine
from tests.support.lines import numbered, parsed
from tests.support.model_server import ModelServer
from tests.support.moto_stack import Clock
from tests.support.rig import Rig
from tests.support.runs import answers

# By the start of a record's partition key or, for those in a batch's partition, of its sort key.
KINDS = {
    "backlog": Backlog,
    "answers": AnswerSet,
    "batch": Batch,
    "batch-erasure": BatchErasure,
    "bookmark": Bookmark,
    "branches": Branches,
    "census": Census,
    "controls": Controls,
    "deployment": Deployment,
    "erased-owner": ErasedOwner,
    "file": File,
    "file-erasure": FileErasure,
    "history": History,
    "job": Job,
    "job-roster": JobRoster,
    "key": ApiKey,
    "key-use": KeyUse,
    "lane": Lane,
    "lane-report": LaneReport,
    "meter": Meter,
    "model": Registration,
    "model-settings": LaterSettings,
    "outlines": KeptOutline,
    "owner": Owner,
    "owner-limits": OwnerLimits,
    "owner-places": OwnerPlaces,
    "paused-model": ModelPause,
    "profile": Profile,
    "quarantine": Quarantine,
    "receipt": Receipt,
    "roster": Roster,
    "runner": Runner,
    "shard": Shard,
    "special-key": ApiKey,
    "tag": Tag,
    "tagging": Tagging,
    "upload": Upload,
    "usage": DailyUsage,
    "weights": Weights,
}
FORMATS = range(1, FORMAT + 1)
OLD_CHECKPOINTS = {"position", "assembly"}  # a step that format 1 left half done is done again
COPIES = {Backlog: {"samples", "recent"}, Shard: {"recent"}}  # of a rate, which is taken from a History


def entries_of(number):
    return parsed((Path(__file__).with_name("formats") / f"{number}.jsonl").read_bytes())


def key_of(item):
    pk, sk = item["pk"]["S"], item["sk"]["S"]
    name = sk if pk.startswith("batch#") and sk != "-" else pk
    return Key(KINDS[name.partition("#")[0]], pk, sk)


@pytest.fixture(params=FORMATS)
def records(request, stack):
    """Puts it all back. Gives each record's table, key and stored fields."""
    found = []
    for entry in entries_of(request.param):
        if "bucket" in entry:
            content = b64decode(entry["content"])
            stack.client("s3").put_object(Bucket=f"test-{entry['bucket']}", Key=entry["key"], Body=content)
            continue
        item = {name: {"B": b64decode(v["B"])} if "B" in v else v for name, v in entry["item"].items()}
        stack.client("dynamodb").put_item(TableName=f"test-{entry['table']}", Item=item)
        if "data" in item:
            found.append((getattr(stack, entry["table"]), key_of(item), json.loads(item["data"]["S"])))
    return found


def holds(new, old):
    if isinstance(old, dict):
        return all(name in new and holds(new[name], old[name]) for name in old.keys() - OLD_CHECKPOINTS)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_every_record_opens_under_its_key_with_all_its_fields(records):
    for table, key, stored in records:
        record = table.need(key)
        assert record.key == key
        kept = {name: value for name, value in stored.items() if name not in COPIES.get(key.kind, ())}
        if key.kind is Controls:  # a batch's priority is on the batch's own record
            kept["batches"] = {name: {"paused_by": it["paused_by"]} for name, it in kept["batches"].items()}
        if key.kind is History:
            assert [[it.time, it.answered] for it in record.samples] == kept.pop("samples")
            assert record.rates(Totals(record.samples[-1].time + 30, 900, 900, 90_000)) == (0, 0)
        assert key.kind is Lane or holds(json.loads(msgspec.json.encode(record)), kept), key


@pytest.mark.parametrize("records", [1], indirect=True)
def test_what_an_older_worker_keeps_on_a_lane_is_left_there(stack, records):
    ((key, stored),) = [(key, stored) for _, key, stored in records if key.kind is Lane]
    stack.state.change(key, lambda lane: lane.borrow("guest", 1, 1, 0))
    item = stack.client("dynamodb").get_item(TableName="test-state", Key={"pk": {"S": key.pk}, "sk": {"S": key.sk}})
    assert holds(json.loads(item["Item"]["data"]["S"]), stored)


@pytest.mark.parametrize("records", [2], indirect=True)
@pytest.mark.parametrize(
    ("number", "packed"), [(0, Random(7).randbytes(10_000)), (1, b"seven " * 4000)], ids=["format 2", "format 3"]
)
def test_a_row_of_several_results_opens_with_its_pack(stack, records, number, packed):
    texts = {3: b"three", 7: packed, 50: b"fifty"}
    shard = Shard(f"batch_rows/shards/0-{number}", 1000, 0, done=bits(texts), tally=Tally(completed=3))
    assert list(Rows(stack).texts(shard)) == list(texts.values())
    sizes, results = zip(*Rows(stack).measured(shard), strict=True)
    assert (sizes, [*Rows(stack).opened(results)]) == ((5, len(packed), 5), [*texts.values()])


def test_every_kind_of_record_is_pinned():
    items = (entry.get("item", {}) for number in FORMATS for entry in entries_of(number))
    pinned = {key_of(item).kind.__name__ for item in items if "data" in item}
    bases = {NamedRecord, RecordById}
    kinds = {kind for base in (Record, LaneReport, *bases) for kind in base.__subclasses__()} - bases
    assert {kind.__name__ for kind in kinds} == pinned


@pytest.mark.parametrize("caught", ["completed", "assembling", "running", "splitting"])
def test_a_batch_that_was_caught_at_any_stage_ends_whole(stack, records, caught):
    (batch,) = (table.need(key) for table, key, data in records if key.kind is Batch and data["input"]["key"] == caught)
    stack.now = clock = Clock(batch.created_at + 600)
    # The restored input has another version id.
    stack.state.change(batch.key, lambda it: setattr(it, "input", replace(it.input, version=None)))
    with ModelServer(answer_with=lambda call: f"answer to {call.prompt}") as server:
        rig = Rig(stack, clock, server)
        rig.register()
        assert rig.run(batch.id).status == "completed"
    output, errors = rig.files(batch.id)
    lines = [line for line in output + errors if line["custom_id"]]
    assert sorted(line["custom_id"] for line in lines) == numbered(5)
    assert all(
        answer.startswith(f"answer to {line['custom_id']}")
        for answer, line in zip(answers(output), output, strict=True)
    )
    counts = rig.view(batch.id).request_counts
    assert (counts.total, counts.completed) == (len(output + errors), len(output))
