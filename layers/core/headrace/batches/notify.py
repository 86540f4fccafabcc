"""Telling the world that a batch has ended."""

import json
from contextlib import suppress
from datetime import UTC, datetime

import urllib3
from standardwebhooks import Webhook

from headrace.aws.clients import AWS_ERRORS
from headrace.aws.stack import Stack
from headrace.aws.steering import forget_controls
from headrace.batches.erase import erase_input_if_deleted
from headrace.batches.listing import tag
from headrace.batches.metering import settle_usage
from headrace.batches.progress import batch_json, describe
from headrace.domain.batches import Batch
from headrace.domain.ids import derived_id
from headrace.domain.outcomes import DONE, Outcome
from headrace.domain.owners import Owner, Roster


class WebhookFailed(Exception):
    pass


def announce(stack: Stack, batch: Batch) -> Outcome:
    if not batch.ended:
        return DONE
    batch = settle_usage(stack, batch)  # one that failed was never assembled
    tag(stack, batch)
    for backlog in batch.backlogs():
        stack.state.delete(backlog.key)
    view = describe(stack, batch)
    location = batch_json(stack, batch)
    stack.objects.write(location, view.model_dump_json(indent=2).encode(), "application/json")
    detail = {"owner": batch.owner, "output": f"s3://{location.bucket}/{batch.output_prefix}/"}
    stack.bus.publish(f"batch.{batch.status}", detail | {"batch": view.model_dump(exclude={"errors"})})
    with suppress(*AWS_ERRORS):  # the sweeper would do it too
        erase_input_if_deleted(stack, batch)
    forget_controls(stack, batch)
    # Last, because the sweeper sees to a batch for as long as it is on the roster.
    stack.state.upsert(Roster(batch.owner), lambda roster: roster.strike_off(batch.id))
    return Outcome(faulted=any(fault.code == "internal_error" for fault in batch.errors))


def call_webhook(stack: Stack, batch: Batch) -> Outcome:
    """One try; the state machine retries. Every try has the same id, by which a receiver can drop repeats."""
    owner = stack.registry.get(Owner.at(batch.owner)) if batch.ended else None
    if not (owner and owner.webhook_url):
        return DONE
    secret = stack.webhook_secrets.get(owner.name)
    if secret is None:
        raise WebhookFailed(f'Owner "{owner.name}" has no webhook secret. Set the webhook again.')
    event = {
        "id": derived_id("evt_", batch.id),
        "object": "event",
        "type": f"batch.{batch.status}",
        "created_at": batch.times[batch.status],
        "data": {"id": batch.id},
    }
    body, delivery_id, now = json.dumps(event), derived_id("wh_", batch.id), int(stack.now())
    headers = {
        "content-type": "application/json",
        "webhook-id": delivery_id,
        "webhook-timestamp": str(now),
        "webhook-signature": Webhook(secret).sign(delivery_id, datetime.fromtimestamp(now, UTC), body),
    }
    try:
        with urllib3.PoolManager(retries=False, timeout=10) as pool:
            reply = pool.request(
                "POST", owner.webhook_url, body=body, headers=headers, redirect=False, preload_content=False
            )
            reply.close()
    except urllib3.exceptions.HTTPError as error:
        # Not chained, as a webhook's address may hold a token.
        raise WebhookFailed(f'The webhook of owner "{owner.name}" gave no reply: {type(error).__name__}.') from None
    if not 200 <= reply.status < 300:
        raise WebhookFailed(f'The webhook of owner "{owner.name}" answered {reply.status}.')
    return DONE
