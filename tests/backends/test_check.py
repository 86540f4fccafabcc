import pytest

from headrace.backends.check import check, trouble_of
from headrace.domain.models import ENDPOINTS
from headrace.domain.replies import NoReply
from tests.backends.calling import CHAT, using
from tests.support.model_server import Hang, Respond


def checked(model, seconds=30, api_key=None):
    return using(model, lambda backend: check(backend, model, seconds), api_key)


@pytest.mark.parametrize("endpoint", ENDPOINTS)
@pytest.mark.parametrize("place", [{}, {"sagemaker_endpoint": "mine"}])
def test_a_working_model_passes_with_one_inference(server, endpoint, place):
    assert checked(server.model(endpoints=[endpoint], **place)) is None
    assert [call.endpoint for call in server.calls] == [endpoint]


def test_defaults_and_overrides_apply_but_the_check_stays_one_token(server):
    defaults = {"temperature": 0.5, "priority": 1, "min_tokens": 50}
    checked(server.model(defaults=defaults, overrides={"priority": 9, "max_completion_tokens": 900, "n": 4}))
    body = server.calls[0].body
    del body["messages"]
    assert body == {"model": server.served_name, "temperature": 0.5, "priority": 9, "max_tokens": 1}


@pytest.mark.parametrize("answers_any_name", [False, True])
def test_a_wrong_name_is_trouble_that_gives_the_right_one(server, answers_any_name):
    server.answers_any_name = answers_any_name
    trouble = checked(server.model(served_name="other"))
    assert trouble.cause == "name"
    assert f'no model named "other"; it has "{server.served_name}"' in trouble.message


def test_ollamas_latest_is_the_same_name(server):
    server.served_name, server.answers_any_name = "small:latest", True
    assert checked(server.model(served_name="small")) is None


def test_a_server_that_lists_no_models_passes(server):
    server.lists_models = False
    assert checked(server.model()) is None


def test_a_base_model_passes_on_completions(server):
    server.script(lambda call: call.endpoint == CHAT, Respond(400))
    assert checked(server.model()) is None
    assert (len(server.calls), server.peak) == (2, 1)


def test_a_refusal_on_every_endpoint_quotes_the_server(server):
    server.script("", Respond(400, {"error": {"message": "priority is not enabled"}}))
    trouble = checked(server.model())
    assert trouble.cause == "request"
    assert f"{CHAT} (HTTP 400: priority is not enabled)" in trouble.message


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Respond(429), "overload"),
        (Respond(503), "server"),
        (Respond(500, b"\xff"), "server"),
        (Respond(302), "server"),
        (Respond(200, b"<html>"), "server"),
        (Respond(200, {"error": "dead"}), "server"),
    ],
)
def test_a_failing_server_is_asked_once(server, reply, cause):
    server.script("", reply)
    assert checked(server.model()).cause == cause
    assert len(server.calls) == 1


def test_a_refused_key_names_its_variable_and_never_itself(server):
    server.script("", Respond(401, {"error": {"message": "Incorrect key sk-12***"}}))
    trouble = checked(server.model(api_key_env="VLLM_KEY"), api_key="sk-12345678")
    assert trouble.cause == "key"
    assert "VLLM_KEY" in trouble.message
    assert "sk-12" not in trouble.message


def test_a_stuck_engine_fails_though_it_lists_its_models(server):
    server.script("", Hang())
    assert checked(server.model(), seconds=0.05).cause == "timeout"


@pytest.mark.parametrize("word", ["DNS", "connection", "TLS", "timeout"])
def test_silence_is_named_by_its_cause(server, word):
    trouble = trouble_of(NoReply(word.lower(), "why", delivered=False), server.model(), CHAT)
    assert word in trouble.message
    assert server.url in trouble.message
