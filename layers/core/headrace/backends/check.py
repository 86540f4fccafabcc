"""Is the model really there? A health route can say 200 while the engine is dead, so a check is an inference."""

import asyncio
import uuid
from typing import Any

import msgspec

from headrace.backends.protocol import Backend
from headrace.backends.streams import json_object
from headrace.domain.bodies import LIMIT_OF
from headrace.domain.models import Model
from headrace.domain.replies import Meaning, NoReply, Reply, Trouble, meaning_of

PROMPT = "Hello"
_QUESTIONS: dict[str, dict[str, Any]] = {
    "/v1/chat/completions": {"messages": [{"role": "user", "content": PROMPT}]},
    "/v1/completions": {"prompt": PROMPT},
    "/v1/responses": {"input": PROMPT},
    "/v1/embeddings": {"input": PROMPT},
    "/v1/rerank": {"query": PROMPT, "documents": [PROMPT]},
    "/v1/score": {"text_1": PROMPT, "text_2": PROMPT},
}
# Fields that would ask for more than one token, or that a server refuses when it may write only one.
_LONGER = frozenset(
    {*LIMIT_OF.values(), "max_completion_tokens", "n_predict", "min_tokens", "n", "best_of", "tools", "tool_choice"}
)


async def check(backend: Backend, model: Model, seconds: float) -> Trouble | None:
    """None where the model answers under its own name. Takes at most `seconds`, one call at a time."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    troubles: list[Trouble | None] = []
    for endpoint in model.endpoints:
        reply = await backend.send(endpoint, tiny_request(model, endpoint), check_id(), deadline - clock())
        troubles.append(trouble_of(reply, model, endpoint))
        if not _may_be_the_endpoint(reply):
            break
    # Where every endpoint refuses, the first is the one that the operator most likely meant.
    trouble = troubles[0] if _may_be_the_endpoint(reply) else troubles[-1]
    if trouble and not _may_be_the_endpoint(reply):
        return trouble
    # Several servers answer to any name, so an answer alone does not show whose it is.
    try:
        async with asyncio.timeout_at(deadline):
            names = await backend.served_names()
    except TimeoutError:
        names = None
    return name_trouble(model, names) or trouble


def check_id() -> str:
    return f"check_{uuid.uuid4().hex}"


def tiny_request(model: Model, endpoint: str, tokens: int = 1) -> bytes:
    """The smallest real request, with the model's own defaults and overrides so that a bad one shows."""
    fields = {**model.defaults, **_QUESTIONS[endpoint], **model.overrides, "model": model.upstream_name}
    body = {name: value for name, value in fields.items() if name not in _LONGER}
    if limit := LIMIT_OF.get(endpoint):
        body[limit] = tokens
    return msgspec.json.encode(body)


def name_trouble(model: Model, names: list[str] | None) -> Trouble | None:
    wanted = model.upstream_name
    if not names or wanted in names or f"{wanted}:latest" in names:
        return None
    listed = ", ".join(f'"{name[:200]}"' for name in names[:10]) + (", and more" if len(names) > 10 else "")
    return Trouble(
        "name", f'{_place(model)} has no model named "{wanted}"; it has {listed}. Set served_name to one of those.'
    )


def trouble_of(reply: Reply | NoReply, model: Model, endpoint: str) -> Trouble | None:
    """What is wrong with the reply to a tiny request. It quotes the server, so it is not for an owner's lines."""
    place = _place(model)
    if isinstance(reply, NoReply):
        return _silence(reply, model)
    status = reply.status
    if meaning_of(reply) is Meaning.ANSWER:
        body = json_object(reply.body) or {}
        if any(isinstance(body.get(name), list) for name in ("choices", "data", "output", "results")):
            return None
        fix = "Check that the address is that of an OpenAI-compatible server."
        return Trouble("server", f"{place} answered {status} on {endpoint}, but not with an OpenAI-shaped reply. {fix}")
    if status in (401, 403) and model.url:
        # Not quoted: a refusal may repeat part of the key.
        fix = f"Put the right one in {model.api_key_env}" if model.api_key_env else "Name its variable in api_key_env"
        return Trouble("key", f'{place} refused the key (HTTP {status}). {fix} and run "headrace models apply".')
    said = f"HTTP {status}{_quote(reply.body)}"
    if status in (401, 403):
        fix = "Let the stack's roles call sagemaker:InvokeEndpoint on it."
        return Trouble("key", f"{place} refused the stack's credentials ({said}). {fix}")
    if status == 404:
        where = "that url ends in /v1" if model.url else "that the endpoint exists in this region"
        lacks = f'did not find {endpoint} for the model name "{model.upstream_name}"'
        return Trouble("name", f"{place} {lacks} ({said}). Check served_name, and {where}.")
    if status == 429:
        return Trouble("overload", f"{place} is overloaded ({said}). If it lasts, lower max_concurrency.")
    if 300 <= status < 400:
        return Trouble("server", f"{place} redirects (HTTP {status}), which is never followed. Set url to the target.")
    if meaning_of(reply) is Meaning.REFUSAL:
        fix = "Check the model's endpoints, defaults and overrides."
        return Trouble("request", f"{place} refused a one-token request to {endpoint} ({said}). {fix}")
    return Trouble("server", f"{place} is failing or still loading ({said}). If it lasts, see the server's logs.")


def _silence(reply: NoReply, model: Model) -> Trouble:
    place = _place(model)
    match reply.cause:
        case "dns":
            what = f"DNS failed for {place}"
            fix = "Check the host name; a private one needs the stack in its VPC."
        case "tls":
            what = f"TLS failed with {place}"
            fix = "Give it a certificate that is valid for that name, or use http:// if it does not speak TLS."
        case "timeout":
            what = f"A one-token request to {place} ended in a timeout"
            fix = "The server is stuck or its queue is long; see its logs."
        case _:
            what = f"The connection to {place} failed"
            fix = "Check that the server is running, and that the stack's subnets and security groups reach it."
    return Trouble(reply.cause, f"{what}: {reply.detail}. {fix}")


def _may_be_the_endpoint(reply: Reply | NoReply) -> bool:
    """Whether another endpoint might answer: a base model has no chat template, yet serves completions."""
    return isinstance(reply, Reply) and (meaning_of(reply) is Meaning.REFUSAL or reply.status in (404, 501))


def _place(model: Model) -> str:
    return ", ".join(model.urls) or f'SageMaker endpoint "{model.sagemaker_endpoint or model.name}"'


def _quote(body: bytes) -> str:
    fields = json_object(body) or {}
    error = fields.get("error") or fields
    said = error.get("message") or error.get("detail") if isinstance(error, dict) else error
    text = " ".join(str(said or body[:1000].decode(errors="replace")).split())[:300]
    return f": {text}" if text else ""
