"""statemachine/batch.asl.yaml, executed by moto, with the steps' outcomes scripted."""

import json
import re
import time
from io import BytesIO
from pathlib import Path

import boto3
import pytest
import yaml
from botocore.client import BaseClient
from moto import mock_aws

DEFINITION = Path(__file__).parents[2] / "statemachine" / "batch.asl.yaml"
FUNCTIONS = ("Splitter", "Checker", "Finalizer", "Notifier")
DONE = {"again": False, "seconds": 0, "faulted": False}
AGAIN = DONE | {"again": True}
BROKEN = object()
ENDING = ["announce", "webhook"]


@pytest.fixture
def execute(monkeypatch):
    """Run it, with each step giving its scripted outcomes and then DONE. Returns the status and the events."""
    monkeypatch.delenv("AWS_ENDPOINT_URL")

    def run(**script):
        events, outcomes = [], {step: iter(given) for step, given in script.items()}

        original = BaseClient._make_api_call

        def invoke(client, operation, request):
            if operation != "Invoke":
                return original(client, operation, request)
            event = json.loads(request["Payload"])
            events.append({"step": "split"} | event)
            outcome = next(outcomes.get(events[-1]["step"], iter(())), DONE)
            if outcome is BROKEN:
                body = {"errorType": "ClientError", "errorMessage": "Access Denied"}
                return {"StatusCode": 200, "FunctionError": "Unhandled", "Payload": BytesIO(json.dumps(body).encode())}
            if callable(outcome):
                outcome = outcome(event)
            return {"StatusCode": 200, "Payload": BytesIO(json.dumps(outcome).encode())}

        monkeypatch.setattr(BaseClient, "_make_api_call", invoke)
        client = boto3.client("stepfunctions")
        machine = client.create_state_machine(
            name="m", definition=_definition(), roleArn="arn:aws:iam::123456789012:role/r"
        )
        started = client.start_execution(stateMachineArn=machine["stateMachineArn"], input='{"batch_id":"b","run":2}')
        for _ in range(600):
            if (status := client.describe_execution(executionArn=started["executionArn"])["status"]) != "RUNNING":
                break
            time.sleep(0.05)
        assert all((event["batch_id"], event["run"]) == ("b", 2) for event in events)
        return status, events

    with mock_aws(config={"stepfunctions": {"execute_state_machine": True}}):
        yield run


def _definition():
    arns = {name: f"arn:aws:lambda:us-east-1:123456789012:function:{name}" for name in FUNCTIONS}
    definition = yaml.safe_load(re.sub(r"\$\{(\w+)\}", lambda name: arns.get(name[1], "aws"), DEFINITION.read_text()))
    states = list(definition["States"].values())
    states += [
        inner for state in states if state["Type"] == "Map" for inner in state["ItemProcessor"]["States"].values()
    ]
    for state in states:
        for retry in state.get("Retry", []):
            retry |= {"IntervalSeconds": 1, "BackoffRate": 1, "MaxAttempts": min(retry["MaxAttempts"], 1)}
    return json.dumps(definition)


def steps(events):
    return [event["step"] for event in events]


def resume(event):
    boto3.client("stepfunctions").send_task_success(taskToken=event["token"], output="{}")
    return {}


def test_each_step_loops_until_it_is_done(execute):
    status, events = execute(
        split=[AGAIN], admit=[AGAIN], end=[AGAIN | {"seconds": 60}], wait=[resume], assemble=[AGAIN]
    )
    assert status == "SUCCEEDED"
    assert " ".join(steps(events)) == "split split admit admit start end wait end assemble assemble announce webhook"


@pytest.mark.parametrize("step", ["split", "assemble"])
def test_a_long_steps_branches_each_get_a_call_and_then_the_step_gets_another(execute, step):
    branches = [{"stage": 1, "tasks": [0, 1]}, {"stage": 1, "tasks": [2]}]
    status, events = execute(**{step: [AGAIN | {"branches": branches}]})
    first, *side_by_side, last = (event for event in events if event["step"] == step)
    assert (status, first["may_branch"], last) == ("SUCCEEDED", True, first)
    assert sorted((event["branch"] for event in side_by_side), key=str) == branches


def test_a_branch_that_keeps_failing_fails_the_batch_with_its_cause(execute):
    _, events = execute(split=[AGAIN | {"branches": [{"stage": 0, "tasks": [0]}]}, BROKEN, BROKEN])
    assert steps(events) == ["split", "split", "split", "give_up", *ENDING]
    assert "Access Denied" in events[3]["error"]["Cause"]


def test_the_wait_ends_at_the_deadline_without_a_token(execute):
    status, events = execute(end=[AGAIN | {"seconds": 1}])
    assert (status, steps(events)[3:]) == ("SUCCEEDED", ["end", "wait", "end", "assemble", *ENDING])


def test_a_token_that_could_not_be_stored_leads_to_another_look(execute):
    status, events = execute(end=[AGAIN | {"seconds": 3600}], wait=[BROKEN, BROKEN])
    assert (status, steps(events)[3:]) == ("SUCCEEDED", ["end", "wait", "wait", "end", "assemble", *ENDING])


def test_a_passing_fault_is_retried(execute):
    status, events = execute(split=[BROKEN])
    assert (status, steps(events)[:3]) == ("SUCCEEDED", ["split", "split", "admit"])


def test_a_lasting_fault_fails_the_batch_with_its_cause_and_is_still_announced(execute):
    status, events = execute(assemble=[BROKEN, BROKEN], announce=[DONE | {"faulted": True}])
    assert (status, steps(events)[-3:]) == ("FAILED", ["give_up", *ENDING])
    assert "Access Denied" in events[-3]["error"]["Cause"]


def test_a_webhook_that_keeps_failing_changes_nothing(execute):
    status, events = execute(webhook=[BROKEN, BROKEN])
    assert (status, steps(events)[-3:]) == ("SUCCEEDED", ["announce", "webhook", "webhook"])


def test_a_batch_that_is_held_before_its_start_parks_until_it_is_resumed(execute):
    status, events = execute(admit=[AGAIN | {"seconds": 600}], wait=[resume])
    assert (status, steps(events)[1:5]) == ("SUCCEEDED", ["admit", "wait", "admit", "start"])
