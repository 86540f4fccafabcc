"""Real processes are killed and real executions stopped. tests/simulation covers the many orders of events."""

import re

import pytest

from tests.support.lines import chat, numbered
from tests.support.local import Local
from tests.support.model_server import ModelServer
from tests.support.runs import answers, audited, eventually, register, submit


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """A worker calls its successor after 3 s. With less, on a busy machine, workers would only wake each other."""
    with Local(tmp_path_factory.mktemp("stack"), parameters={"WorkerTimeoutSeconds": 30}) as local:
        yield local


def sweep(stack):
    """Now, in place of waiting for the next minute."""
    reply = stack.boto3("lambda").invoke(FunctionName=stack.resource("SweeperFunction"), Payload=b"{}")
    assert "FunctionError" not in reply, reply["Payload"].read()
    reply["Payload"].close()


def finish(stack, server, batch_id, lines):
    """Every line is answered. Returns how many were asked for more than once."""
    batch, output, _ = audited(stack.client, batch_id, lines)
    assert answers(output) == [server.answer(line["custom_id"]) for line in lines]
    assert (batch.status, server.peak <= server.slots) == ("completed", True)
    return sum(call.prompt.startswith("question") for call in server.calls) - len(lines)


def test_more_than_sixteen_hand_overs_in_a_row_repeat_nothing(stack):
    with ModelServer(slots=4, latency=0.6) as server:
        model = register(stack, server.model(max_concurrency=4))
        lines = chat(model, numbered(600))
        batch_id = submit(stack.client, lines)
        eventually(lambda: len(re.findall(f"Lane taken.*{model}", stack.logs())) > 17, seconds=180)
        server.latency = 0
        assert finish(stack, server, batch_id, lines) == 0


def test_an_execution_that_is_stopped_by_hand_is_replaced(stack):
    with ModelServer(slots=4, latency=0.1) as server:
        lines = chat(register(stack, server.model(max_concurrency=4)), numbered(120))
        batch_id = submit(stack.client, lines)
        eventually(lambda: len(server.calls) > 20)
        execution = stack.client.batches.retrieve(batch_id).diagnostics["execution"]
        stack.boto3("stepfunctions").stop_execution(executionArn=execution)
        sweep(stack)
        assert finish(stack, server, batch_id, lines) == 0
        assert stack.client.batches.retrieve(batch_id).diagnostics["execution"] == f"{execution}-2"


def test_a_batch_survives_a_redeploy_that_kills_its_worker(stack):
    with ModelServer(slots=8, latency=0.1) as server:
        lines = chat(register(stack, server.model(max_concurrency=8)), numbered(800))
        batch_id = submit(stack.client, lines)
        eventually(lambda: stack.client.batches.retrieve(batch_id).request_counts.completed > 200)
        stack.parameters = {"WorkerTimeoutSeconds": 600}
        stack.restart()
        server.latency = 0
        worker = stack.boto3("lambda").get_function_configuration(FunctionName=stack.resource("WorkerFunction"))
        assert worker["Timeout"] == 600
        assert finish(stack, server, batch_id, lines) < 200
