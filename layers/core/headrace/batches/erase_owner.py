"""Erasing all that an owner has stored. It runs on the operator's AWS credentials, and can be run again to resume."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from headrace.aws.dynamodb import Missing
from headrace.aws.reads import roster_of
from headrace.aws.stack import Stack
from headrace.batches import lifecycle
from headrace.batches.erase import OUT_OF_REACH, erase_batch, erase_file
from headrace.domain.batches import Batch, CannotCancel
from headrace.domain.erasures import BatchErasure, Bookmark, FileErasure
from headrace.domain.errors import Conflict
from headrace.domain.files import File, Upload
from headrace.domain.owners import DEFAULT_OWNER, Owner, OwnerLimits, Roster, check_owner_name
from headrace.domain.receipts import Receipt
from headrace.domain.records import Key, Record, UnreadableRecord
from headrace.domain.reports import OwnerErased, Removed
from headrace.domain.steering import Controls
from headrace.domain.tags import Tagging
from headrace.owners.keys import all_keys, revoke_key

PATIENCE_SECONDS = 1800  # a large batch that is cancelled still has its files written

_KINDS: dict[str, type[Record]] = {
    "batch": Batch,
    "file": File,
    "upload": Upload,
    "receipt": Receipt,
    "bookmark": Bookmark,
}


def erase_owner(stack: Stack, name: str, input_bucket: str, tell: Callable[[str], None]) -> OwnerErased:
    check_owner_name(name)
    keys = [key.id for key in all_keys(stack).readable if key.owner == name]
    for key_id in keys:
        revoke_key(stack, key_id)
    _end_batches(stack, name, tell)
    tell("Looking for all that it has stored")
    kept = ["Its usage totals are kept for 400 days.", *OUT_OF_REACH]

    def note(_: Key[Any], error: UnreadableRecord) -> None:
        kept.append(f"This may be the owner's, and is left: {error}")

    found = list(stack.state.scan(_KINDS, note))  # unlike the listings, it never lags and misses no record
    batches = [each for each in found if isinstance(each, Batch) and each.owner == name]
    files = [each for each in found if isinstance(each, File) and each.owner == name]
    for batch in batches:
        stack.state.create(BatchErasure.of(batch))
    noted = stack.state.partition(BatchErasure, BatchErasure.PARTITION, note)  # with those of an interrupted run
    erasures = [each for each in noted if each.owner == name]
    ids, removed = {erasure.id for erasure in erasures}, Removed()
    for each in found:
        match each:
            case Upload() if each.owner == name:
                removed += _erase_upload(stack, each)
            case Receipt() if each.batch_id in ids:
                stack.state.delete(each.key)
            case Bookmark() if each.owner == name:
                stack.state.delete(each.key)
    for erasure in erasures:
        removed += erase_batch(stack, erasure, math.inf)[0]
    for file in files:
        if file.purpose == "batch":  # the others have gone with their batches, or go with the owner's prefix
            removed += erase_file(stack, FileErasure.of(file))
        stack.state.delete(file.key)
    removed += Removed(objects=_erase_prefixes(stack, name, input_bucket))
    stack.webhook_secrets.delete(name)
    for setting in Owner.at(name), OwnerLimits.at(name):
        stack.registry.delete(setting)
    for record in Controls.at(name), Tagging.at(name), Roster.at(name):
        stack.state.delete(record)
    return OwnerErased(owner=name, keys=len(keys), batches=len(erasures), files=len(files), removed=removed, kept=kept)


def _end_batches(stack: Stack, name: str, tell: Callable[[str], None]) -> None:
    give_up_at, cancelled = stack.now() + PATIENCE_SECONDS, set[str]()
    while batch_ids := roster_of(stack, name).batches.keys():
        if fresh := batch_ids - cancelled:
            tell(f"Cancelling its unfinished batches, and waiting for {len(batch_ids)} to end")
        for batch_id in fresh:
            with suppress(CannotCancel, Missing):
                lifecycle.cancel(stack, batch_id)
        cancelled |= fresh
        if stack.now() >= give_up_at:
            raise Conflict(f"Its keys are revoked, but {min(batch_ids)} has not ended yet. Run this again later.")
        time.sleep(0.5)


def _erase_upload(stack: Stack, upload: Upload) -> Removed:
    bucket = stack.settings.data_bucket
    objects = stack.removal.delete_under(bucket, f"parts/{upload.id}/")
    if upload.status != "completed":
        objects += stack.removal.delete_under(bucket, f"files/{upload.file_id}")
    stack.state.delete(upload.key)
    return Removed(objects=objects)


def _erase_prefixes(stack: Stack, name: str, input_bucket: str) -> int:
    """This finds objects that no record names too: older versions, hidden files, and inputs of expired batches."""
    buckets = input_bucket, stack.settings.output_bucket
    objects = sum(stack.removal.delete_under(bucket, f"owners/{name}/") for bucket in buckets)
    if name == DEFAULT_OWNER:
        objects += sum(stack.removal.delete_outside(bucket, "owners/") for bucket in buckets)
    return objects
