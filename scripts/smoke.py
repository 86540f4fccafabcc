"""Checks a deployed stack from end to end, on one of its own models. It sends about twenty tiny requests.

Usage: smoke.py [MODEL], with AWS credentials, HEADRACE_STACK and HEADRACE_BASE_URL. It works as the owner
"smoke", under a key that it revokes again.
A managed model is deployed for it, and billed.
"""

import json
import os
import secrets
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

import httpx

from headrace.aws.stack import Stack
from headrace.backends.questions import tiny_request
from headrace.owners.keys import issue_key
from headrace_cli.operator import open_stack, stack_outputs
from headrace_cli.problems import Problem

T = TypeVar("T")
PATIENCE = 3600  # a managed model may have to be deployed first


def main(name: str = "") -> None:
    base_url = os.environ.get("HEADRACE_BASE_URL")
    if not base_url:
        raise Problem("HEADRACE_BASE_URL is not set. Set it to the stack's BaseUrl output, or source serve's env file.")
    stack = open_stack()
    outputs = stack_outputs(stack.session, stack.settings.stack_name)
    entries = stack.models.entries()
    model = next((entry.model for entry in entries if name in ("", entry.name)), None)
    if model is None:
        raise Problem(f'There is no model {name or "yet"}. Register one with "headrace models apply".')
    endpoint = model.endpoints[0]
    body = json.loads(tiny_request(model, endpoint, tokens=16)) | {"model": model.name}
    lines = [{"custom_id": f"smoke-{n}", "method": "POST", "url": endpoint, "body": body} for n in range(5)]
    content = "".join(json.dumps(line) + "\n" for line in lines).encode()
    record, key = issue_key(stack, "smoke")
    try:
        with httpx.Client(base_url=base_url, headers={"Authorization": f"Bearer {key}"}, timeout=35) as api:
            check_api(api, content, endpoint)
            check_s3_upload(stack, api, outputs["InputBucket"], content)
            stack.registry.delete(record.key)
            expect("a revoked key is refused", api.get("/batches").status_code, 401)
    finally:
        stack.registry.delete(record.key)
    print("All checks passed.")


def check_api(api: httpx.Client, content: bytes, endpoint: str) -> None:
    def create(data: bytes) -> Any:
        file = reply(api.post("/files", data={"purpose": "batch"}, files={"file": ("smoke.jsonl", data)}))
        expect("a file comes back byte for byte", api.get(f"/files/{file['id']}/content").content, data)
        request = {"input_file_id": file["id"], "endpoint": endpoint, "completion_window": "1h"}
        return reply(api.post("/batches", json=request))["id"]

    batch = ended(api, create(content.decode().encode("utf-16")))
    expect("a batch completes", (batch["status"], batch["errors"]), ("completed", None))
    expect_answers(api.get(f"/files/{batch['output_file_id']}/content").content)
    expect("results can be paged", reply(api.get(f"/batches/{batch['id']}/results?limit=2"))["has_more"], True)
    batch = ended(api, create(content + b"not json\n"))
    expect("a bad line is named", [fault["line"] for fault in batch["errors"]["data"]], [6])
    cancel = api.post(f"/batches/{(batch_id := create(content))}/cancel")
    expect(
        "a batch can be cancelled", ended(api, batch_id)["status"], "cancelled" if cancel.is_success else "completed"
    )

    too_large = api.post("/files", data={"purpose": "batch"}, files={"file": ("large.jsonl", b" " * (5 << 20))})
    expect("a file over 4 MiB is refused", too_large.status_code, 413)
    fields = {"filename": "smoke.jsonl", "purpose": "batch", "mime_type": "text/jsonl", "bytes": len(content)}
    upload = reply(api.post("/uploads", json=fields | {"presigned": True}))
    httpx.put(upload["part_urls"][0], content=content).raise_for_status()
    upload = reply(api.post(f"/uploads/{upload['id']}/complete", json={"part_ids": []}))
    expect("a presigned upload completes", upload["file"]["bytes"], len(content))


def check_s3_upload(stack: Stack, api: httpx.Client, bucket: str, content: bytes) -> None:
    s3, key, results = stack.client("s3"), f"owners/smoke/{secrets.token_hex(4)} é.jsonl", stack.settings.output_bucket
    s3.put_object(Bucket=bucket, Key=key, Body=content, Metadata={"completion-window": "1h"})
    listed = wait(lambda: s3.list_objects_v2(Bucket=results, Prefix=f"{key}/").get("Contents"), "batch.json", 120)
    batch_id = listed[0]["Key"].split("/")[-2]
    expect("an upload to S3 completes", ended(api, batch_id)["status"], "completed")

    def read(name: str) -> Any:
        return s3.get_object(Bucket=results, Key=f"{key}/{batch_id}/{name}")["Body"].read()

    wait(lambda: json.loads(read("batch.json"))["status"] == "completed", "batch.json to tell of the end", 120)
    expect_answers(read("output.jsonl"))


def expect_answers(output: bytes) -> None:
    found = [(line["custom_id"], line["response"]["status_code"]) for line in map(json.loads, output.splitlines())]
    expect("every line is answered, in order", found, [(f"smoke-{n}", 200) for n in range(5)])


def ended(api: httpx.Client, batch_id: str) -> Any:
    def look() -> Any:
        batch = reply(api.get(f"/batches/{batch_id}"))
        return batch if batch["progress"] is None else None

    return wait(look, f"{batch_id} to end", PATIENCE)


def wait(condition: Callable[[], T | None], what: str, seconds: float) -> T:
    give_up_at = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > give_up_at:
            raise Problem(f"Waited {seconds} s for {what}. See docs/operations.md.")
        time.sleep(0.5)
    return value


def reply(response: httpx.Response) -> Any:
    if not response.is_success:
        raise Problem(f"{response.request.url.path} answered {response.status_code}: {response.text}")
    return response.json()


def expect(claim: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Problem(f"FAILED: {claim}. Expected {wanted!r}, found {found!r}.")
    print(f"ok  {claim}")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Problem as problem:
        sys.exit(str(problem))
