"""The files behind a name: one file, a folder of parts, or the same in S3."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from headrace_client.errors import UsageError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

Place = str | os.PathLike[str]


@dataclass(frozen=True)
class Part:
    name: str  # inside its folder, or as it was given where it stands alone
    path: Path
    in_folder: bool = False


def is_in_s3(place: Place) -> bool:
    return os.fspath(place).startswith("s3://")


def local_path(given: object) -> Path | None:
    """None for what is in S3, or in memory."""
    return Path(given) if isinstance(given, str | os.PathLike) and not is_in_s3(given) else None


def parts_of(place: Place) -> Iterator[Part]:
    """In order of name, without empty parts. A part from S3 is on disk only until the next one is asked for."""
    if is_in_s3(place):
        return _from_s3(os.fspath(place))
    path = Path(place)
    if not path.is_dir():
        return iter([Part(str(path), path)])
    with reading(str(path)):
        sizes = dict(_sizes(path))
    return (Part(name, path / name, in_folder=True) for name in _wanted(sizes, str(path)))


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot read {error.filename or name}: {error.strerror or error}.") from error


def _sizes(folder: Path, prefix: str = "") -> Iterator[tuple[str, int]]:
    for path in folder.iterdir():
        if _is_left_out(path.name):
            continue
        if path.is_dir():
            yield from _sizes(path, f"{prefix}{path.name}/")
        else:
            yield prefix + path.name, path.stat().st_size


def _from_s3(url: str) -> Iterator[Part]:
    from botocore.exceptions import ClientError

    from headrace.aws.clients import users_session

    bucket, _, key = url.removeprefix("s3://").partition("/")
    s3 = users_session().client("s3")
    with TemporaryDirectory(prefix="headrace-") as folder:
        copy = Path(folder, "part")
        if key and not key.endswith("/"):
            try:
                s3.download_file(bucket, key, str(copy))
            except ClientError as error:
                # A role that may list only the prefix gets a 403 for a key that is not there.
                if error.response["Error"]["Code"] not in ("403", "404"):
                    raise
            else:
                yield Part(url, copy)
                return
        prefix = f"{key.removesuffix('/')}/" if key else ""
        for name in _wanted(_listed(s3, bucket, prefix), url):
            s3.download_file(bucket, prefix + name, str(copy))
            yield Part(name, copy, in_folder=True)


def _listed(s3: "S3Client", bucket: str, prefix: str) -> dict[str, int]:
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    return {item["Key"].removeprefix(prefix): item["Size"] for page in pages for item in page.get("Contents", [])}


def _wanted(sizes: dict[str, int], folder: str) -> list[str]:
    if names := [name for name in sorted(sizes) if sizes[name] and not any(map(_is_left_out, name.split("/")))]:
        return names
    raise UsageError(
        f"there is nothing to read in {folder}. Empty files and names that begin with _ or . are left out."
    )


def _is_left_out(name: str) -> bool:
    """As Spark's _SUCCESS and .crc files are."""
    return name.startswith(("_", "."))
