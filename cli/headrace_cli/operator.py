"""What the operator's commands do to a stack, with the operator's own AWS credentials."""

import base64
import os
import secrets
from collections import Counter
from collections.abc import Mapping
from urllib.parse import urlsplit

import boto3
from botocore.exceptions import ClientError

from headrace.aws import clients
from headrace.aws.stack import Stack
from headrace.domain.faults import quoted
from headrace.domain.owners import OWNER_NAME_RULE, ApiKey, Owner, is_owner_name
from headrace.settings import Settings
from headrace_cli.problems import Problem


def stack_outputs(session: boto3.Session, name: str) -> dict[str, str]:
    try:
        described = clients.client(session, "cloudformation").describe_stacks(StackName=name)["Stacks"][0]
    except ClientError as error:
        if clients.code_of(error) != "ValidationError":
            raise
        raise Problem(f"There is no stack {quoted(name)} in {session.region_name}. Check HEADRACE_STACK.") from error
    outputs = {output["OutputKey"]: output["OutputValue"] for output in described.get("Outputs", [])}
    if "CheckerFunction" not in outputs:
        raise Problem(f"Stack {quoted(name)} is not a finished Headrace stack. Check HEADRACE_STACK and the deploy.")
    return outputs


def open_stack(session: boto3.Session | None = None, name: str | None = None) -> Stack:
    name = name or os.environ.get("HEADRACE_STACK")
    if not name:
        raise Problem("HEADRACE_STACK is not set. Set it to the stack's name, or source the env file of serve.", 2)
    session = session or boto3.Session()
    function = stack_outputs(session, name)["CheckerFunction"]
    configuration = clients.client(session, "lambda").get_function_configuration(FunctionName=function)
    return Stack(Settings.read(configuration["Environment"]["Variables"]), session)


def check_owner_name(owner: str) -> None:
    if not is_owner_name(owner):
        raise Problem(f"{quoted(owner)} cannot be an owner's name. Use {OWNER_NAME_RULE}.", 2)


def create_key(stack: Stack, owner: str) -> tuple[str, str]:
    check_owner_name(owner)
    record, text = ApiKey.issue(owner, stack.now())
    return stack.registry.create(record).id, text


def list_keys(stack: Stack) -> list[ApiKey]:
    return sorted(stack.registry.partition(ApiKey, ApiKey.PARTITION), key=lambda key: (key.owner, key.created_at))


def revoke_key(stack: Stack, id_or_key: str) -> ApiKey:
    key_id = ApiKey.id_in(id_or_key) or id_or_key
    key = next((key for key in list_keys(stack) if key.id == key_id), None)
    if key is None:  # what was given is not repeated, as it may be a mistyped key
        raise Problem('There is no key with that id. See "headrace keys list".')
    stack.registry.delete(key.key)
    return key


def check_webhook_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not (usable and url.isascii() and url.isprintable() and " " not in url):
        raise Problem(f"{quoted(url)} cannot be a webhook. Give an http:// or https:// address.", 2)


def set_owner(
    stack: Stack, name: str, changes: Mapping[str, int | str | None], *, rotate_secret: bool = False
) -> tuple[Owner, str | None]:
    """Change these fields of an owner. Return the owner and, where there is a webhook, its secret."""
    before = stack.registry.get(Owner.at(name)) or Owner(name)
    secret = None
    if changes.get("webhook_url", before.webhook_url):
        # The secret comes first, so that there is never a webhook without one.
        secret = None if rotate_secret else stack.webhook_secrets.get(name)
        secret = secret or f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
        stack.webhook_secrets.put(name, secret)
    elif rotate_secret:
        raise Problem(f"{quoted(name)} has no webhook, so no secret to rotate. Give --webhook-url.", 2)
    owner = stack.registry.upsert(before, lambda owner: vars(owner).update(changes)) if changes else before
    if "webhook_url" in changes and not owner.webhook_url:
        stack.webhook_secrets.delete(name)
    return owner, secret


def list_owners(stack: Stack) -> list[tuple[Owner, int]]:
    """Each owner, with its number of keys."""
    keys = Counter(key.owner for key in list_keys(stack))
    owners = {owner.name: owner for owner in stack.registry.partition(Owner, Owner.PARTITION)}
    return [(owners.get(name) or Owner(name), keys[name]) for name in sorted({*keys, *owners})]
