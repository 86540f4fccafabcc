"""Chat and embeddings on real models. The first run downloads them."""

import json
import math
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from headrace_cli.local.small_model import small_models
from tests.support.browser import chromium, needs_browser, signed_in, start_batch
from tests.support.local import BIN
from tests.support.runs import audited, submit

EXAMPLE = Path(__file__).parents[2] / "examples" / "openai_batch.py"


@pytest.fixture(scope="module")
def stack(stack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    with small_models(embeddings=True, say=print) as models:
        entries = [model.model_dump(mode="json", exclude_unset=True) for model in models]
        (folder / "models.yaml").write_text(json.dumps({"models": entries}))
        stack.cli("models", "apply", folder / "models.yaml")
        yield stack


def test_the_plain_openai_example_gets_a_real_models_answers(stack):
    printed = stack.run("python", EXAMPLE).stdout
    assert "Paris" in printed.partition("capital: ")[2].partition("planet: ")[0]


@needs_browser
def test_a_file_dropped_on_the_console_ends_in_real_answers_beside_their_prompts(stack):
    with chromium() as browser, signed_in(browser, stack, stack.info["api_key"]) as page:
        start_batch(page, "questions.jsonl", EXAMPLE.with_name("questions.jsonl").read_text().splitlines()[0])
        expect(page.locator("#line-1 .request")).to_contain_text("France")
        expect(page.locator("#line-1 .result")).to_contain_text("Paris")


def test_real_embeddings_put_like_with_like(stack):
    texts = ["The cat sleeps on the sofa.", "A kitten naps on the couch.", "Interest rates rose again."]
    lines = [
        {"custom_id": text, "method": "POST", "url": "/v1/embeddings", "body": {"model": "embed", "input": text}}
        for text in texts
    ]
    batch, output, _ = audited(stack.client, submit(stack.client, lines), lines)
    cat, kitten, rates = (line["response"]["body"]["data"][0]["embedding"] for line in output)
    assert (len(cat), batch.usage.input_tokens > 0) == (384, True)
    assert math.dist(cat, kitten) < math.dist(cat, rates)


def test_a_runner_under_its_own_policy_answers_from_beside_the_real_model(stack, tmp_path):
    (chat,) = (model for model in stack.cli("models", "list") if model["name"] == "chat")
    model = {"name": "far", "served_name": chat["served_name"], "runners": True, "defaults": {"max_tokens": 12}}
    (file := tmp_path / "far.yaml").write_text(json.dumps({"models": [model]}))
    stack.cli("models", "apply", file)
    stack.cli("owners", "set", "default", "--monthly-tokens", 10**9)  # so that the runner counts usage too
    assert "has runners" in stack.run("headrace", "models", "check", "far", status=1).stderr
    iam = stack.boto3("iam")
    iam.create_user(UserName="runner")
    iam.attach_user_policy(UserName="runner", PolicyArn=stack.resource("RunnerPolicy"))
    key = iam.create_access_key(UserName="runner")["AccessKey"]
    env = stack.env | {"AWS_ACCESS_KEY_ID": key["AccessKeyId"], "AWS_SECRET_ACCESS_KEY": key["SecretAccessKey"]}
    body = {
        "model": "far",
        "temperature": 0,
        "messages": [{"role": "user", "content": "What is the capital of France?"}],
    }
    lines = [{"custom_id": "capital", "method": "POST", "url": "/v1/chat/completions", "body": body}]
    command = [BIN / "headrace", "runner", "--model", "far", "--url", chat["url"], "--name", "gpu", "--json"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as runner:
        try:
            _, (answer,), _ = audited(stack.client, submit(stack.client, lines), lines)
            (status,) = (each for each in stack.cli("status")["models"] if each["name"] == "far")
        finally:
            runner.terminate()
        log = [json.loads(line) for line in runner.stdout]
    assert "Paris" in answer["response"]["body"]["choices"][0]["message"]["content"]
    assert [(each["address"], each["health"]) for each in status["replicas"]] == [(None, "up")]  # for an owner
    assert (runner.returncode, log[-1]["answered"], {line["level"] for line in log}) == (0, 1, {"info"})
    assert "France" not in json.dumps(log)
