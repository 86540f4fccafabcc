import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.domain.replies import Meaning, NoReply, Reply, meaning_of
from headrace.domain.results import answered, place_of, refused, result_id, unanswered

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.sampled_from('a\n\r\x0b\x0c\x1c\x85\u2028\u2029é\\"')),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=8,
)


def answer(body):
    return answered("id", "custom", "req", Reply(200, body))


@settings(derandomize=True, database=None, max_examples=100, deadline=None)
@given(JSON, st.text(st.sampled_from("a\n\x85\u2028\x1e"), min_size=1), st.sampled_from([None, 2]))
def test_a_result_is_one_line_whatever_it_holds(value, custom_id, indent):
    body = json.dumps({"choices": value}, ensure_ascii=False, indent=indent).encode()
    for result in (answered("id", custom_id, "r", Reply(200, body)), refused("id", custom_id, "r", Reply(400, body))):
        (line,) = result.text.decode().splitlines()
        assert result.text.endswith(b"\n")
        assert (json.loads(line)["custom_id"], json.loads(line)["response"]["body"]) == (custom_id, {"choices": value})


def test_an_answers_numbers_are_kept_as_the_model_wrote_them():
    body = b'{"data":[0.10000000000000000001,1e999,123456789012345678901234567890]}'
    assert body in answer(body).text


@pytest.mark.parametrize("body", [b"", b"<html>", b"[1]", b'"text"', b'{"choices": [', b'{"error": {"message": "no"}}'])
def test_a_2xx_that_holds_no_answer_is_not_one(body):
    assert answer(body) is None


@pytest.mark.parametrize(
    ("body", "kept"),
    [
        (b'{"logprob": -Infinity}', {"logprob": None}),
        (rb'{"text": "half \ud83d"}', {"text": "half \ufffd"}),
        (b'{"text": "half \xf0\x9f"}', {"text": "half \ufffd"}),
        (b'{"output": [], "error": null}', {"output": [], "error": None}),
    ],
)
def test_a_paid_for_answer_that_is_not_strict_json_is_mended(body, kept):
    assert json.loads(answer(body).text, parse_constant=pytest.fail)["response"]["body"] == kept


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        ({"prompt_tokens": 7, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 2}}, (7, 2, 3, 0)),
        ({"input_tokens": 7, "output_tokens": 3, "output_tokens_details": {"reasoning_tokens": 1}}, (7, 0, 3, 1)),
        ({"total_tokens": 9}, (9, 0, 0, 0)),
        ({"prompt_tokens": "many", "completion_tokens": -1, "prompt_tokens_details": None}, (0, 0, 0, 0)),
        (None, (0, 0, 0, 0)),
    ],
)
def test_usage_is_read_in_each_servers_words(usage, tokens):
    tally = answer(json.dumps({"usage": usage}).encode()).tally
    assert (tally.input_tokens, tally.cached_tokens, tally.output_tokens, tally.reasoning_tokens) == tokens


def test_a_refusal_that_is_not_json_is_wrapped():
    line = json.loads(refused("id", "c", "req", Reply(502, b"<html>\xff")).text)
    assert line["response"] == {"status_code": 502, "request_id": "req", "body": {"error": {"message": "<html>\ufffd"}}}


def test_a_line_without_a_reply_has_an_error_and_no_response():
    line = json.loads(unanswered("id", None, "batch_expired", "Too late.").text)
    assert line == {
        "id": "id",
        "custom_id": None,
        "response": None,
        "error": {"code": "batch_expired", "message": "Too late."},
    }


def test_a_result_id_gives_its_place_only_in_its_own_batch():
    assert place_of("batch_a1", result_id("batch_a1", 3, 3141)) == (3, 3141)
    assert place_of("batch_b2", result_id("batch_a1", 3, 3141)) is None


@pytest.mark.parametrize(
    ("statuses", "meaning"),
    [
        ((200, 201), Meaning.ANSWER),
        ((400, 413, 422), Meaning.REFUSAL),
        ((429, 503), Meaning.OVERLOAD),
        ((302, 401, 403, 404, 408, 424, 500, 502, 504), Meaning.DOUBT),
    ],
)
def test_what_each_status_means(statuses, meaning):
    assert {meaning_of(Reply(status, b"")) for status in statuses} == {meaning}
    assert meaning_of(NoReply("timeout", "", delivered=True)) is Meaning.DOUBT
