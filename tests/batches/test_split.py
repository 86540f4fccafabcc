import gzip

import pytest

from headrace.batches import lifecycle
from headrace.batches.split import split
from headrace.domain.shards import Shard, shard_id
from tests.support.lines import chat, jsonl, numbered
from tests.support.moto_stack import INPUT_BUCKET
from tests.support.rig import Died, die, on_call

LINES = chat("chat", numbered(35))


@pytest.fixture(autouse=True)
def _small_cuts(monkeypatch):
    monkeypatch.setattr("headrace.inputs.cutter.MOST_LINES", 10)


@pytest.mark.parametrize("form", [bytes, gzip.compress, lambda content: content.decode().encode("utf-16")])
def test_a_splitter_that_runs_out_of_time_resumes(rig, form):
    batch_id = rig.upload(form(jsonl(LINES)))
    assert rig.split(batch_id, stop_at=0) == 4
    rig.run(batch_id)
    assert len(rig.audit(batch_id, LINES)[0]) == 35


@pytest.mark.parametrize("write", [1, 2, 5, 8])
def test_a_splitter_that_dies_midway_resumes(rig, write):
    batch_id = rig.upload(jsonl(LINES))
    rig.sabotage("s3", "PutObject", on_call(write, die))
    with pytest.raises(Died):
        rig.split(batch_id, stop_at=0)
    rig.run(batch_id)
    assert len(rig.audit(batch_id, LINES)[0]) == 35


def test_a_duplicate_is_found_across_passes_and_names_both_lines(rig):
    batch_id = rig.upload(jsonl([*LINES, LINES[2]]))
    rig.split(batch_id, stop_at=0)
    (fault,) = rig.batch(batch_id).errors
    assert (fault.code, fault.line) == ("duplicate_custom_id", 36)
    assert "line 3" in fault.message.removeprefix("line 36")
    assert rig.view(batch_id).request_counts.total == 0


def test_the_first_hundred_faults_are_listed(rig):
    batch_id = rig.upload(jsonl(LINES[:1]) + b"{}\n" * 150)
    rig.split(batch_id)
    assert [fault.line for fault in rig.batch(batch_id).errors] == list(range(2, 102))


def test_an_input_that_is_overwritten_while_it_is_read_is_read_as_it_was(rig):
    batch_id = rig.upload(jsonl(LINES))
    assert rig.take(split, batch_id, 0).again
    rig.put(jsonl(chat("chat", numbered(50, "other"))))
    rig.run(batch_id)
    assert len(rig.audit(batch_id, LINES)[0]) == 35


def test_an_input_that_is_erased_fails_the_batch_with_the_cause(rig):
    batch_id = rig.upload(jsonl(LINES))
    rig.s3.delete_object(Bucket=INPUT_BUCKET, Key="in.jsonl", VersionId=rig.batch(batch_id).input.version)
    rig.split(batch_id)
    assert "s3://test-input/in.jsonl is no longer there" in rig.batch(batch_id).errors[0].message


def test_a_pass_of_a_replaced_execution_saves_no_checkpoint(rig):
    batch_id = rig.upload(jsonl(LINES))
    rig.take(split, batch_id, 0)
    stale = rig.batch(batch_id)
    rig.stack.state.change(stale.key, lambda batch: batch.replace_run(1))
    split(rig.stack, stale, 0)
    assert rig.batch(batch_id).plan.cuts == 1


def test_mixed_models_and_skipped_lines_come_back_in_input_order(rig):
    rig.register("other")
    lines = chat("chat", numbered(30))
    for line in lines[::3]:
        line["body"]["model"] = "other"
    lines[11]["body"]["model"] = "unknown"
    batch_id = rig.upload(jsonl(lines), **{"on-invalid-line": "skip"})
    rig.split(batch_id, stop_at=0)
    rig.run(batch_id)
    (error,) = rig.audit(batch_id, lines)[1]
    assert (error["custom_id"], error["error"]["code"]) == ("question 11", "model_not_found")


def test_a_file_of_nothing_but_skipped_lines_completes(rig):
    lines = chat("unknown", numbered(3))
    batch = rig.run(rig.upload(jsonl(lines), **{"on-invalid-line": "skip"}))
    assert (batch.status, len(rig.audit(batch.id, lines)[1])) == ("completed", 3)


def test_a_small_file_is_cut_finer_for_a_model_with_several_lanes(rig, monkeypatch):
    monkeypatch.setattr("headrace.inputs.cutter.MOST_LINES", 1000)
    rig.register(max_concurrency=1024)
    batch_id = rig.upload(jsonl(chat("chat", numbered(600))))
    rig.split(batch_id)
    assert rig.stack.state.need(Shard.at(shard_id(batch_id, 0, 0))).size < 600 / 4


@pytest.mark.parametrize("status", ["cancelled", "expired"])
def test_a_batch_that_ends_while_validating_sends_nothing_and_has_no_files(rig, status):
    batch_id = rig.upload(jsonl(LINES))
    rig.take(split, batch_id, 0)
    if status == "cancelled":
        lifecycle.cancel(rig.stack, batch_id)
    else:
        rig.clock.advance(86_400)
    assert rig.run(batch_id).status == status
    assert (rig.audit(batch_id, []), rig.server.calls) == (([], []), [])
