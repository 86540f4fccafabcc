"""From the API or an S3 upload to the result files, through the real template with IAM enforced."""

import json
import queue
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.lines import chat, jsonl, numbered, parsed
from tests.support.loopback import Handler, Service
from tests.support.model_server import Hang, ModelServer, Reset, Respond
from tests.support.runs import answers, audited, ended, eventually, register, submit

ROOT = Path(__file__).parents[2]


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


def copy_in(stack, lines, key, tmp_path):
    """`aws s3 cp` a file in, and return the ids of the batches under its key."""
    (tmp_path / "in.jsonl").write_bytes(jsonl(lines))
    stack.aws("s3", "cp", tmp_path / "in.jsonl", f"s3://{stack.info['input_bucket']}/{key}")
    return eventually(lambda: batches_under(stack, key))


def batches_under(stack, key):
    listed = stack.boto3("s3").list_objects_v2(Bucket=stack.info["output_bucket"], Prefix=f"{key}/")
    return sorted({item["Key"].split("/")[-2] for item in listed.get("Contents", [])})


def test_aws_s3_cp_ends_in_answers_in_the_output_bucket(stack, server, tmp_path):
    server.script("question 7 ", Respond(400, {"error": {"message": "Too long."}}))
    prompts = [f"{prompt} {'x' * 6000}" for prompt in numbered(1500)]  # over 8 MB, so that the copy goes in parts
    lines, key = chat(register(stack, server.model()), prompts), "nightly/my run+é.jsonl"
    (batch_id,) = copy_in(stack, lines, key, tmp_path)
    batch, output, errors = audited(stack.client, batch_id, lines)
    assert answers(output) == [server.answer(prompt) for prompt in prompts[:7] + prompts[8:]]
    assert errors[0]["response"]["body"] == {"error": {"message": "Too long."}}
    assert output[0]["response"]["fingerprint"] in [model.fingerprint for model in stack.client.models.list()]
    assert output[0]["response"]["request_id"] == server.calls_for(prompts[0])[0].headers["X-Request-Id"]
    assert batch.usage.input_tokens == sum(line["response"]["body"]["usage"]["prompt_tokens"] for line in output) > 0

    def copied_out():
        stack.aws("s3", "cp", "--recursive", f"s3://{stack.info['output_bucket']}/{key}/{batch_id}/", tmp_path)
        return json.loads((tmp_path / "batch.json").read_text())["status"] == "completed"

    eventually(copied_out)
    assert [parsed((tmp_path / name).read_bytes()) for name in ("output.jsonl", "errors.jsonl")] == [output, errors]


@pytest.mark.parametrize("on_sagemaker", [False, True])
@pytest.mark.parametrize(
    ("url", "body"),
    [
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "hi"}]}),
        ("/v1/completions", {"prompt": "hi"}),
        ("/v1/embeddings", {"input": "hi"}),
        ("/v1/responses", {"input": "hi"}),
        ("/v1/rerank", {"query": "hi", "documents": ["a"]}),
        ("/v1/score", {"text_1": "hi", "text_2": "a"}),
    ],
)
def test_every_endpoint_is_served_by_both_back_ends(stack, server, sagemaker, url, body, on_sagemaker):
    host = sagemaker if on_sagemaker else server
    model = host.model(endpoints=[url], **({"sagemaker_endpoint": "mine"} if on_sagemaker else {}))
    lines = [{"custom_id": "a", "method": "POST", "url": url, "body": body | {"model": register(stack, model)}}]
    batch, (line,), _ = audited(stack.client, submit(stack.client, lines), lines)
    assert (host.calls[-1].endpoint, host.calls[-1].prompt) == (url, "hi")
    assert line["response"]["request_id"] in host.calls[-1].headers.values()
    assert batch.usage.total_tokens > 0


@pytest.mark.parametrize("status", ["cancelled", "expired"])
def test_finished_results_survive_cancel_and_expiry(stack, server, status):
    server.script("stuck", Hang())
    lines = chat(register(stack, server.model()), [*numbered(20), *numbered(5, "stuck")])
    batch_id = submit(stack.client, lines, "24h" if status == "cancelled" else "12s")
    if status == "cancelled":
        eventually(lambda: stack.client.batches.retrieve(batch_id).request_counts.completed == 20)
        stack.client.batches.cancel(batch_id)
    batch, output, errors = audited(stack.client, batch_id, lines)
    assert (batch.status, len(output)) == (status, 20)
    assert {line["error"]["code"] for line in errors} == {f"batch_{status}"}
    eventually(lambda: server.in_flight == 0)


@contextmanager
def delivered_twice(stack):
    """Stand in for Lambda's pollers, and invoke each function twice at once with every message."""
    sqs, functions, done, seen = stack.boto3("sqs"), stack.boto3("lambda"), threading.Event(), []
    routes = {
        stack.resource(q): stack.resource(f)
        for q, f in [("UploadQueue", "IntakeFunction"), ("ShardQueue", "WakerFunction")]
    }
    mappings = [functions.list_event_source_mappings(FunctionName=f)["EventSourceMappings"][0] for f in routes.values()]

    def relay(url):
        while not done.is_set():
            for message in sqs.receive_message(QueueUrl=url, WaitTimeSeconds=1, AttributeNames=["All"]).get(
                "Messages", []
            ):
                event = json.dumps({"Records": [{"body": message["Body"], "attributes": message["Attributes"]}]})
                seen.extend(pool.submit(functions.invoke, FunctionName=routes[url], Payload=event) for _ in range(2))
                sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])

    for mapping in mappings:
        functions.update_event_source_mapping(UUID=mapping["UUID"], Enabled=False)
    with ThreadPoolExecutor(16) as pool:
        relays = [pool.submit(relay, url) for url in routes]
        try:
            yield
        finally:
            done.set()
            for mapping in mappings:
                functions.update_event_source_mapping(UUID=mapping["UUID"], Enabled=True)
        assert [each.result() for each in relays] == [None, None]
    replies = [each.result() for each in seen]
    assert len(replies) >= 4
    assert [(reply.get("FunctionError"), reply["Payload"].read())[0] for reply in replies] == [None] * len(replies)


def test_another_buckets_event_starts_nothing(stack):
    functions, bucket, key = stack.boto3("lambda"), stack.info["output_bucket"], "owners/ada/stray.jsonl"
    stack.boto3("s3").put_object(Bucket=bucket, Key=key, Body=b"{}")
    record = {"s3": {"bucket": {"name": bucket}, "object": {"key": key, "sequencer": "01"}}}
    event = json.dumps({"Records": [{"body": json.dumps({"Records": [record]})}]})
    names = (each["FunctionName"] for each in functions.list_functions()["Functions"])
    reply = functions.invoke(FunctionName=next(name for name in names if "Intake" in name), Payload=event)
    assert "FunctionError" not in reply
    eventually(lambda: "it is not the input bucket's" in stack.logs())


def test_every_event_and_message_delivered_twice_gives_the_same_files(stack, server, tmp_path):
    server.script("question 3", Respond(400))
    lines = chat(register(stack, server.model(max_concurrency=300)), numbered(1200))

    def run(key):
        (batch_id,) = copy_in(stack, lines, key, tmp_path)
        _, output, errors = audited(stack.client, batch_id, lines)
        assert batches_under(stack, key) == [batch_id]
        return answers(output), [(line["custom_id"], line["response"]["body"]) for line in errors]

    once = run("once.jsonl")
    with delivered_twice(stack):
        assert run("twice.jsonl") == once
    # Lines that are refused in a run are asked once more, in case the host was paused.
    asked = Counter(call.prompt for call in server.calls if call.prompt.startswith("question"))
    assert {times for prompt, times in asked.items() if not prompt.startswith("question 3")} == {2}


def test_the_end_is_announced_on_eventbridge_and_to_a_webhook_that_fails_at_first(stack, server):
    deliveries = queue.Queue()

    class Receiver(Handler):
        def do_POST(self):
            deliveries.put((self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
            self.reply(500 if deliveries.unfinished_tasks == 1 else 204, b"")

    sqs, events = stack.boto3("sqs"), stack.boto3("events")
    url = sqs.create_queue(QueueName="events")["QueueUrl"]
    arn = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    allow = {"Effect": "Allow", "Principal": {"Service": "events.amazonaws.com"}, "Action": "sqs:*", "Resource": arn}
    sqs.set_queue_attributes(QueueUrl=url, Attributes={"Policy": json.dumps({"Statement": [allow]})})
    events.put_rule(Name="ann", EventPattern=json.dumps({"source": ["headrace"], "detail": {"owner": ["ann"]}}))
    events.put_targets(Rule="ann", Targets=[{"Id": "queue", "Arn": arn}])
    client = stack.openai(stack.cli("keys", "create", "--owner", "ann")["key"])
    lines = chat(register(stack, server.model()), ["hi"])
    with Service(Receiver) as receiver:
        owner = stack.cli("owners", "set", "ann", "--webhook-url", f"{receiver.url}/")
        batch, _, _ = audited(client, submit(client, lines), lines)
        first, second = (
            client.webhooks.unwrap(*deliveries.get(timeout=60), secret=owner["webhook_secret"]) for _ in "12"
        )
    assert (first, first.type, first.data.id) == (second, "batch.completed", batch.id)
    assert client.batches.retrieve(batch.id) == batch
    event = json.loads(eventually(lambda: sqs.receive_message(QueueUrl=url).get("Messages"))[0]["Body"])
    assert (event["detail-type"], event["detail"]["batch"]["id"]) == ("batch.completed", batch.id)


def test_logs_carry_the_batch_id_and_metrics_but_no_prompt_answer_or_key(stack, server, monkeypatch):
    server.api_key = "the-models-own-key"
    monkeypatch.setenv("MODEL_KEY", server.api_key)
    server.script("private 0", Respond(500, b"I choked on private 0"))
    server.script("private 1", Reset(), times=1)
    server.script("private 2", Respond(200, b"garbled private 2"), times=1)
    model = register(stack, server.model(api_key_env="MODEL_KEY"))
    lines = chat(model, numbered(5, "private"))
    batch, output, _ = audited(stack.client, submit(stack.client, lines), lines)
    assert ended(stack.client, submit(stack.client, [*lines, lines[0]])).status == "failed"

    def entries():
        logged = [json.loads(line) for line in stack.logs().splitlines() if line.startswith("{")]
        return any(entry.get("model") == model and entry.get("kind") for entry in logged) and logged

    logged = eventually(entries)
    about = {entry["function_name"] for entry in logged if entry.get("batch_id") == batch.id}
    assert all(any(name in function for function in about) for name in ("Api", "Splitter", "Worker", "Finalizer"))
    metrics = [entry for entry in logged if "_aws" in entry and entry.get("model") == model]
    assert sum(entry.get("Lines", [0])[0] for entry in metrics) == 5
    dimensions = {name for entry in metrics for name in entry["_aws"]["CloudWatchMetrics"][0]["Dimensions"][0]}
    assert dimensions == {"service", "model", "kind"}
    secrets = ["private", server.api_key, stack.info["api_key"], *(answer[2:] for answer in answers(output))]
    assert [secret for secret in secrets if secret in stack.logs()] == []


def test_the_smoke_check_passes(stack, server):
    model = register(stack, server.model())
    said = stack.run("python", ROOT / "scripts" / "smoke.py", model).stdout
    assert "All checks passed" in said
    assert "s at the longest" in said
