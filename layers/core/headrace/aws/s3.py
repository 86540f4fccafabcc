"""Objects in S3."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from botocore.exceptions import ClientError, IncompleteReadError, ReadTimeoutError, ResponseStreamingError

from headrace.aws.clients import code_of
from headrace.domain.files import Location
from headrace.downloads import resumed

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

CHUNK = 1 << 20
JSONL = "application/jsonl"

_BROKEN = (IncompleteReadError, ReadTimeoutError, ResponseStreamingError)


class Gone(LookupError):
    def __init__(self, location: Location) -> None:
        super().__init__(f"s3://{location.bucket}/{location.key} is no longer there.")


@dataclass(frozen=True)
class Head:
    size: int
    metadata: dict[str, str]


@dataclass(frozen=True)
class Version:
    location: Location
    size: int  # 0 for a delete marker too
    modified: datetime
    is_latest: bool


@dataclass(frozen=True)
class StoredPart:
    number: int
    size: int
    etag: str


@contextmanager
def _reaching(location: Location) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if code_of(error) in ("404", "NoSuchKey", "NoSuchVersion", "NoSuchUpload"):
            raise Gone(location) from error
        raise


def _address(location: Location) -> dict[str, Any]:
    version = {"VersionId": location.version} if location.version else {}
    return {"Bucket": location.bucket, "Key": location.key, **version}


def versions_in(page: Any) -> list[Any]:
    return [*page.get("Versions", []), *page.get("DeleteMarkers", [])]


class Objects:
    def __init__(self, client: "S3Client") -> None:
        self._client = client

    def head(self, location: Location) -> Head | None:
        try:
            with _reaching(location):
                reply = self._client.head_object(**_address(location))
        except Gone:
            return None
        return Head(reply["ContentLength"], {name.lower(): value for name, value in reply["Metadata"].items()})

    def read(self, location: Location, span: tuple[int, int] | None = None) -> bytes:
        """The whole object, or the `span` of it given as offset and length."""
        part: dict[str, Any] = {"Range": f"bytes={span[0]}-{sum(span) - 1}"} if span else {}
        with _reaching(location):
            return self._client.get_object(**_address(location), **part)["Body"].read()

    def stream(self, location: Location, size: int, offset: int = 0) -> Iterator[bytes]:
        """Chunks from `offset` on. A connection that drops midway is picked up where it broke."""

        def open_at(start: int) -> Iterator[bytes]:
            with _reaching(location):
                body = self._client.get_object(**_address(location), Range=f"bytes={start}-")["Body"]
            with closing(body):
                yield from body.iter_chunks(CHUNK)

        return resumed(open_at, lambda error: isinstance(error, _BROKEN), offset=offset, size=size)

    def write(self, location: Location, content: bytes, content_type: str = "application/octet-stream") -> None:
        self._client.put_object(**_address(location), Body=content, ContentType=content_type)

    def write_if_absent(self, location: Location, content: bytes, content_type: str) -> None:
        try:
            self._client.put_object(**_address(location), Body=content, ContentType=content_type, IfNoneMatch="*")
        except ClientError as error:
            if code_of(error) not in ("PreconditionFailed", "ConditionalRequestConflict"):
                raise

    def versions(self, bucket: str, prefix: str) -> Iterator[Version]:
        for page in self._client.get_paginator("list_object_versions").paginate(Bucket=bucket, Prefix=prefix):
            for each in versions_in(page):
                location = Location(bucket, each["Key"], each["VersionId"])
                yield Version(location, each.get("Size", 0), each["LastModified"], each["IsLatest"])

    def delete_all(self, bucket: str, prefix: str) -> None:
        """In a bucket without versions. What S3 fails to delete is left to the bucket's rules."""
        for page in self._client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
            if keys := [each["Key"] for each in page.get("Contents", [])]:
                self._client.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": key} for key in keys]})

    def download_url(self, location: Location, filename: str) -> str:
        disposition = f"attachment; filename*=UTF-8''{quote(filename, safe='')}"
        request = _address(location) | {"ResponseContentDisposition": disposition}
        return self._client.generate_presigned_url("get_object", request, ExpiresIn=900)

    def begin_multipart(self, location: Location) -> str:
        return self._client.create_multipart_upload(**_address(location), ContentType=JSONL)["UploadId"]

    def write_part(self, location: Location, upload_id: str, number: int, content: bytes) -> None:
        with _reaching(location):
            self._client.upload_part(**_address(location), UploadId=upload_id, PartNumber=number, Body=content)

    def part_url(self, location: Location, upload_id: str, number: int) -> str:
        request = _address(location) | {"UploadId": upload_id, "PartNumber": number}
        return self._client.generate_presigned_url("upload_part", request, ExpiresIn=3600)

    def parts(self, location: Location, upload_id: str) -> list[StoredPart]:
        with _reaching(location):
            pages = self._client.get_paginator("list_parts").paginate(**_address(location), UploadId=upload_id)
            return [StoredPart(p["PartNumber"], p["Size"], p["ETag"]) for page in pages for p in page.get("Parts", [])]

    def complete_multipart(self, location: Location, upload_id: str, parts: list[StoredPart]) -> None:
        listed: Any = {"Parts": [{"PartNumber": part.number, "ETag": part.etag} for part in parts]}
        with _reaching(location):
            self._client.complete_multipart_upload(**_address(location), UploadId=upload_id, MultipartUpload=listed)

    def abort_multipart(self, location: Location, upload_id: str) -> None:
        with _reaching(location):
            self._client.abort_multipart_upload(**_address(location), UploadId=upload_id)
