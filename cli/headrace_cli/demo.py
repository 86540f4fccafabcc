"""The demo. Its batch comes in as an S3 upload, and is followed through the API."""

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import mkdtemp

from headrace.domain.models import Model
from headrace.models.registry import apply_models
from headrace_cli import outcome
from headrace_cli.local.project import project_root
from headrace_cli.local.small_model import small_models
from headrace_cli.local.stack import LocalStack, local_stack
from headrace_cli.models.file import read_models
from headrace_cli.problems import Problem
from headrace_cli.terminal import print_json, printable, say
from headrace_client import Batch, Headrace, HeadraceError, results
from headrace_client.replies import Json

INPUT = "questions.jsonl"
OPENING_SECONDS = 60
GRACE_SECONDS = 30  # for a server of one's own, which should be up already


def run_demo(models_file: Path | None, folder: Path, *, as_json: bool) -> int:
    """Returns the exit status."""
    own = _chat_model(read_models(models_file), models_file) if models_file else None
    results.prepare(folder)
    with ExitStack() as running:
        if own is None:
            say("Starting a small model...")
        model = own or running.enter_context(small_models(embeddings=False, say=say))[0]
        say("Starting the local stack...")
        stack = running.enter_context(local_stack(running.enter_context(_state()), port=None, parameters={}))
        apply_models(stack.open(), [model], os.environ)
        requests = _requests(model.name)
        say(f"Putting {INPUT}, {len(requests)} requests, into s3://{stack.input_bucket}")
        content = "".join(f"{json.dumps(request)}\n" for request in requests)
        stack.session.client("s3").put_object(Bucket=stack.input_bucket, Key=INPUT, Body=content.encode())
        client = running.enter_context(Headrace(stack.base_url, stack.api_key))
        batch = client.batches.wait(_opened(client, stack))
        lines = list(client.batches.results(batch))
    saved, answers = results.save(lines, folder), _answers(requests, lines)
    if as_json:
        print_json(outcome.outcome_json(batch, saved) | {"answers": answers})
        return outcome.exit_status(batch)
    for each in answers:
        print(f"\nQ: {each['question']}\nA: {printable(' '.join(each['answer'].split()))}")
    print()
    outcome.print_outcome(batch, saved)
    for cause in results.causes(line for line in lines if line.failed):
        print(printable(f"  {cause.count} failed with {cause.code}: {cause.message}"))
    print(f"The input was {project_root() / 'examples' / INPUT}")
    print('For files of your own, start the stack with "headrace serve --models FILE".')
    return outcome.exit_status(batch)


def _chat_model(models: list[Model], file: Path) -> Model:
    """The one named "chat", or else the first that serves chat."""
    able = [model for model in models if model.url and "/v1/chat/completions" in model.endpoints]
    if not able:
        raise Problem(f"{file} has no model with a url that serves /v1/chat/completions. Add one.", 2)
    model = next((model for model in able if model.name == "chat"), able[0])
    if "startup_grace_seconds" in model.model_fields_set:
        return model
    return model.model_copy(update={"startup_grace_seconds": GRACE_SECONDS})


@contextmanager
def _state() -> Iterator[Path]:
    """A fresh stack each time. Its folder outlasts a problem, whose message may point at the logs in it."""
    folder, keep = Path(mkdtemp(prefix="headrace-demo-")), False
    try:
        yield folder
    except HeadraceError:
        keep = True
        raise
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)


def _requests(model: str) -> list[Json]:
    requests = [json.loads(line) for line in (project_root() / "examples" / INPUT).read_bytes().splitlines()]
    return [request | {"body": request["body"] | {"model": model}} for request in requests]


def _opened(client: Headrace, stack: LocalStack) -> Batch:
    deadline = time.monotonic() + OPENING_SECONDS
    while (batch := next(client.batches.list(1), None)) is None:
        stack.emulator.check()
        if time.monotonic() > deadline:
            raise Problem('the upload started no batch. Try "headrace serve", and see its logs.')
        time.sleep(0.2)
    return batch


def _answers(requests: list[Json], lines: list[results.Result]) -> list[dict[str, str]]:
    questions = {request["custom_id"]: request["body"]["messages"][-1]["content"] for request in requests}
    answers = []
    for row in (json.loads(line.text) for line in lines if not line.failed):
        choices = row["response"]["body"].get("choices") or [{}]
        answer = choices[0].get("message", {}).get("content") or ""
        answers.append({"custom_id": row["custom_id"], "question": questions[row["custom_id"]], "answer": answer})
    return answers
