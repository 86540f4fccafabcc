import json

import pytest

from headrace.batches.create import open_batch
from headrace.batches.retry import CannotRetry, Retry, new_retry
from headrace.domain.ids import fresh_id
from tests.support.lines import chat, jsonl, numbered
from tests.support.model_server import Respond

CUT = json.dumps({"choices": [{"message": {"content": "Cut sho"}, "finish_reason": "length"}]}).encode()
LINES = chat("chat", numbered(6))


def retry(rig, parent, **changes):
    batch = open_batch(rig.stack, new_retry(rig.stack, fresh_id("batch_"), parent, Retry(**changes)))
    return rig.run(batch.id)


def sent(rig, prompt):
    return json.loads(rig.server.calls_for(prompt)[-1].raw)


@pytest.fixture
def cut_short(rig):
    """Lines 1 and 4 are truncated, and line 2 is refused."""
    rig.server.script("question 2", Respond(400), times=1)
    for prompt in ("question 1", "question 4"):
        rig.server.script(prompt, Respond(200, CUT), times=1)
    content = jsonl(line | {"body": line["body"] | {"max_completion_tokens": 8, "seed": 1}} for line in LINES)
    return rig.run(rig.upload(content))


def test_truncated_answers_are_counted_and_asked_again_with_the_overrides(rig, cut_short):
    summary = rig.batch_json(cut_short.id)
    assert (summary["request_counts"]["completed"], summary["truncated_requests"]) == (5, 2)
    again = retry(rig, cut_short, truncated=True, overrides={"max_tokens": 200, "seed": None})
    assert len(rig.audit(again.id, [LINES[1], LINES[2], LINES[4]])[0]) == 3
    assert (again.tally.truncated, again.warnings) == (0, [])
    assert sent(rig, "question 4").keys() == {"model", "messages", "max_tokens"}
    assert sent(rig, "question 4")["max_tokens"] == 200


def test_a_plain_retry_leaves_truncated_answers_alone_and_names_them_if_nothing_else_is_left(rig, cut_short):
    rig.server.script("question 2", Respond(200, CUT), times=1)
    again = retry(rig, cut_short)
    rig.audit(again.id, [LINES[2]])
    with pytest.raises(CannotRetry, match="1 that were cut at the token limit"):
        retry(rig, again)


def test_a_retry_warns_where_the_limit_will_be_as_it_was(rig, cut_short):
    rig.register(overrides={"max_completion_tokens": 8})
    no_limit, outvoted = (
        new_retry(rig.stack, "batch_2", cut_short, Retry(truncated=True, overrides=overrides)).warnings
        for overrides in ({}, {"max_tokens": 200})
    )
    assert "may be cut again" in no_limit[0]
    assert 'its own override of "max_completion_tokens"' in outvoted[0]


def test_overrides_reach_skipped_lines_and_pass_on_to_the_next_retry(rig):
    lines = chat("gpt-4o", ["one"])
    first = rig.run(rig.upload(jsonl(lines), **{"on-invalid-line": "skip"}))
    second = retry(rig, first, overrides={"max_completion_tokens": 5, "seed": 7})
    third = retry(rig, second, overrides={"model": "chat", "max_tokens": 9})
    assert len(rig.audit(third.id, lines)[0]) == 1
    body = sent(rig, "one")
    assert (body["seed"], body["max_tokens"], "max_completion_tokens" in body) == (7, 9, False)
