"""Chat and embeddings on real models. The first run downloads them."""

import json
import math
from pathlib import Path

import pytest
from playwright.sync_api import expect

from headrace_cli.local.small_model import small_models
from tests.support.browser import chromium, needs_browser, signed_in, start_batch
from tests.support.local import Local
from tests.support.runs import audited, submit

EXAMPLE = Path(__file__).parents[2] / "examples" / "openai_batch.py"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    with small_models(embeddings=True, say=print) as models, Local(folder / "state") as local:
        entries = [model.model_dump(mode="json", exclude_unset=True) for model in models]
        (folder / "models.yaml").write_text(json.dumps({"models": entries}))
        local.cli("models", "apply", folder / "models.yaml")
        yield local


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
