"""Removing objects from S3 for good: every version, and the parts of unfinished uploads."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from headrace.aws.clients import Busy
from headrace.aws.s3 import Gone, Objects, versions_in
from headrace.domain.files import Location

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

AT_ONCE = 1000  # what S3 takes


class Removal:
    def __init__(self, client: "S3Client") -> None:
        self._client = client

    def pages(self, bucket: str, prefix: str, size: int = AT_ONCE) -> Iterator[list[Location]]:
        """What is under the prefix. Each page is listed from the start, so the caller must delete from it."""
        while True:
            reply = self._client.list_object_versions(Bucket=bucket, Prefix=prefix, MaxKeys=size)
            found = versions_in(reply)
            if not found:
                return
            yield [Location(bucket, each["Key"], _version(each)) for each in found]

    def delete(self, locations: list[Location]) -> int:
        """Objects of one bucket."""
        for start in range(0, len(locations), AT_ONCE):
            objects: Any = [
                {"Key": each.key} | ({"VersionId": each.version} if each.version else {})
                for each in locations[start : start + AT_ONCE]
            ]
            reply = self._client.delete_objects(Bucket=locations[0].bucket, Delete={"Objects": objects, "Quiet": True})
            if errors := [error for error in reply.get("Errors", []) if error["Code"] != "NoSuchVersion"]:
                raise Busy(f"S3 did not delete {len(errors)} objects in {locations[0].bucket}: {errors[0]['Code']}.")
        return len(locations)

    def delete_under(self, bucket: str, prefix: str) -> int:
        self.abort_uploads(bucket, prefix)
        return sum(map(self.delete, self.pages(bucket, prefix)))

    def abort_uploads(self, bucket: str, prefix: str) -> None:
        for page in self._client.get_paginator("list_multipart_uploads").paginate(Bucket=bucket, Prefix=prefix):
            for upload in page.get("Uploads", []):
                with suppress(Gone):
                    Objects(self._client).abort_multipart(Location(bucket, upload["Key"]), upload["UploadId"])

    def delete_outside(self, bucket: str, spared: str) -> int:
        """Every version of every key that does not begin with `spared`."""
        doomed = [
            Location(bucket, each["Key"], _version(each))
            for page in self._client.get_paginator("list_object_versions").paginate(Bucket=bucket)
            for each in versions_in(page)
            if not each["Key"].startswith(spared)
        ]
        return self.delete(doomed)


def _version(listed: Any) -> str | None:
    """A bucket without versioning lists each object as the version "null"."""
    return None if listed["VersionId"] == "null" else str(listed["VersionId"])
