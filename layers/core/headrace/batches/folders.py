"""A folder of files in the input bucket that is one batch."""

import re
from itertools import islice

from headrace.aws.s3 import Gone, Version
from headrace.aws.stack import Stack
from headrace.domain.faults import Fault, Unreadable
from headrace.domain.files import Location

MOST_FILES = 10_000
MOST_VERSIONS = 200_000

_MARKER = re.compile(r"((?:owners/[^/]+/)?_jobs/[^/]+)/_SUCCESS")


def folder_of(key: str) -> str | None:
    """The folder that this key says is complete, if it is such a marker."""
    match = _MARKER.fullmatch(key)
    return match[1] if match else None


def is_hidden(key: str) -> bool:
    """Folder markers, and Hadoop's convention: `_SUCCESS`, `.part.crc`, and all that is in `_temporary/`."""
    return key.endswith("/") or any(name.startswith(("_", ".")) and name.strip(".") for name in key.split("/"))


def files_of(stack: Stack, marker: Location) -> list[Version]:
    """The folder's files in key order, as they were when its marker landed: the job's next run may have begun since."""
    prefix = marker.key.removesuffix("_SUCCESS")
    versions = list(islice(stack.objects.versions(marker.bucket, prefix), MOST_VERSIONS + 1))
    if len(versions) > MOST_VERSIONS:
        raise _too_many(f"{MOST_VERSIONS:,} objects, with their old versions", "Write the files to a new folder.")
    landed = next((each.modified for each in versions if each.location == marker), None)
    if landed is None:
        raise Gone(marker)
    newest: dict[str, Version] = {}
    # S3's times are whole seconds. Within one, a key's versions are listed newest first.
    for each in sorted(versions, key=lambda each: (each.modified, each.is_latest), reverse=True):
        if each.modified <= landed:
            newest.setdefault(each.location.key, each)
    files = [each for key, each in sorted(newest.items()) if each.size and not is_hidden(key.removeprefix(prefix))]
    if len(files) > MOST_FILES:
        raise _too_many(f"{MOST_FILES:,} files", "Join them into fewer, or make several batches.")
    if not files:
        raise Unreadable(Fault("empty_file", "The folder had no requests when _SUCCESS landed. Upload that last."))
    return files


def _too_many(what: str, fix: str) -> Unreadable:
    return Unreadable(Fault("limit_exceeded", f"The folder has over {what}. {fix}"))
