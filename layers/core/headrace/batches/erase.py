"""Erasing files and batches. Each is noted first, so whoever comes next can finish what was interrupted."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from headrace.aws.clients import AWS_ERRORS
from headrace.aws.dynamodb import Missing, skip
from headrace.aws.read_ahead import read_ahead
from headrace.aws.reads import batches_on, roster_of
from headrace.aws.s3 import Gone
from headrace.aws.stack import Stack
from headrace.batches.folders import files_of, folder_of
from headrace.domain.batches import Batch
from headrace.domain.erasures import BatchErasure, Bookmark, FileErasure
from headrace.domain.errors import Conflict
from headrace.domain.faults import Unreadable
from headrace.domain.files import File, Location
from headrace.domain.receipts import Receipt
from headrace.domain.records import UnreadableRecord
from headrace.domain.reports import Removed
from headrace.domain.shards import Shard

OBJECTS_AT_A_TIME = 100
SHARDS_AT_A_TIME = 12  # between looks at the clock: a new table deletes 4,000 rows a second at best
ANNOUNCING_SECONDS = 10

_SHARD = re.compile(r"batches/.+/shards/\d+-\d+")

OUT_OF_REACH = [
    "Backups of the state and registry tables hold ids, names, metadata and quoted faults for 35 days.",
    "Logs hold ids and owners' names for 30 days, and Step Functions' histories hold batch ids for 90.",
]


class CannotErase(Conflict):
    code = "batch_not_deletable"


def delete_file(stack: Stack, file: File) -> None:
    """Hide it at once, and remove its bytes as soon as no unfinished batch reads them."""
    erase_file(stack, stack.state.create(FileErasure.of(file)))


def erase_file(stack: Stack, erasure: FileErasure) -> Removed:
    with suppress(Missing):
        stack.state.change(File.at(erasure.id), File.delete)
    readers = batches_on(stack, [roster_of(stack, erasure.owner)])
    if any(_reads(batch, erasure) for batch in readers):
        return Removed()
    objects = stack.removal.delete([*_parts_of_folder(stack, erasure.location), erasure.location])
    if erasure.upload_id:
        objects += stack.removal.delete_under(stack.settings.data_bucket, f"parts/{erasure.upload_id}/")
    stack.state.delete(erasure.key)
    return Removed(objects=objects)


def erase_input_if_deleted(stack: Stack, batch: Batch) -> None:
    if erasure := stack.state.get(FileErasure.at(batch.input_file_id)):
        erase_file(stack, erasure)


def note_erasure(stack: Stack, batch: Batch) -> BatchErasure:
    """Raises CannotErase."""
    if not batch.ended:
        raise CannotErase(f"Batch {batch.id} is still {batch.status}. Wait for it to end, or cancel it.")
    _await_announcement(stack, batch)
    for retry in stack.state.get_many(map(Batch.at, batch.retries), skip):
        if not retry.ended and retry.split_at is None:
            raise CannotErase(f"Its retry {retry.id} is still reading batch {batch.id}. Try again once that runs.")
    stack.state.create(Bookmark.of(batch, stack.now()))
    return stack.state.create(BatchErasure.of(batch))


def erase_batch(stack: Stack, erasure: BatchErasure, stop_at: float) -> tuple[Removed, bool]:
    """Says whether it has finished. The batch is gone for its readers from the first moment."""
    removed, bucket = _erase_records_and_files(stack, erasure), stack.settings.data_bucket
    # The listing is the checkpoint: a shard's object goes only after its rows and its record.
    for page in stack.removal.pages(bucket, f"batches/{erasure.id}/", OBJECTS_AT_A_TIME):
        shards = [each for each in page if _SHARD.fullmatch(each.key)][:SHARDS_AT_A_TIME]
        others = [each for each in page if not _SHARD.fullmatch(each.key)]
        results = sum(read_ahead(partial(_erase_shard, stack), shards, SHARDS_AT_A_TIME))
        removed += Removed(objects=stack.removal.delete(shards + others), results=results)
        if stack.now() >= stop_at:
            return removed, False
    stack.state.delete(erasure.key)
    return removed, True


def finish_erasures(stack: Stack, stop_at: float) -> None:
    """The sweeper's chore. One that keeps failing must not hold up the rest."""
    files = stack.state.partition(FileErasure, FileErasure.PARTITION, skip)
    batches = stack.state.partition(BatchErasure, BatchErasure.PARTITION, skip)
    erasures: list[Callable[[], object]] = [partial(erase_file, stack, each) for each in files]
    erasures += [partial(erase_batch, stack, each, stop_at) for each in batches]
    errors: list[Exception] = []
    for erase in erasures:
        if stack.now() >= stop_at:
            break
        try:
            erase()
        except (*AWS_ERRORS, UnreadableRecord) as error:
            errors.append(error)
    if errors:
        raise ExceptionGroup("Some erasures failed", errors)


def _reads(batch: Batch, erasure: FileErasure) -> bool:
    """Two runs of a folder share the parts that were not written again."""
    is_same_folder = batch.input.key == erasure.location.key and folder_of(batch.input.key) is not None
    return not batch.ended and (batch.input_file_id == erasure.id or is_same_folder)


def _parts_of_folder(stack: Stack, marker: Location) -> list[Location]:
    with suppress(Gone, Unreadable):
        return [part.location for part in files_of(stack, marker)] if folder_of(marker.key) else []
    return []


def _await_announcement(stack: Stack, batch: Batch) -> None:
    """It comes a moment after the end, and would write batch.json again."""
    for _ in range(ANNOUNCING_SECONDS * 4):
        if batch.id not in roster_of(stack, batch.owner).batches:
            return
        time.sleep(0.25)
    raise CannotErase(f"Batch {batch.id} has only just ended. Try again in a minute.")


def _erase_records_and_files(stack: Stack, erasure: BatchErasure) -> Removed:
    stack.state.delete_partition(Batch.at(erasure.id).pk)
    for file_id in erasure.file_ids:
        stack.state.delete(File.at(file_id))
    for receipt in stack.state.listed(Receipt, Receipt.list_of(erasure.id), past=None, newest_first=True, page=100):
        if receipt.batch_id == erasure.id:  # the index may lag
            stack.state.delete(receipt.key)
    if erasure.retry_of:
        with suppress(Missing):
            stack.state.change(Batch.at(erasure.retry_of), lambda parent: parent.forget_retry(erasure.id))
    objects = stack.removal.delete_under(stack.settings.output_bucket, f"{erasure.output_prefix}/")
    return Removed(objects=objects)


def _erase_shard(stack: Stack, shard: Location) -> int:
    shard_id = shard.key.removeprefix("batches/")
    results = stack.rows.erase(shard_id)
    stack.state.delete(Shard.at(shard_id))
    return results
