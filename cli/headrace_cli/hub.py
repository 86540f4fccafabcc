"""Reads models from Hugging Face, or from the mirror that HF_ENDPOINT names."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

import httpx

from headrace.downloads import body_from, range_from, resumed
from headrace_cli.problems import Problem


@dataclass(frozen=True, slots=True)
class HubFile:
    repo: str
    revision: str
    path: str
    size: int
    sha256: str | None  # the hub gives it for large files only


class Hub:
    def __init__(self, client: httpx.Client) -> None:
        self._client = client

    def files(self, repo: str, revision: str = "main") -> list[HubFile]:
        """Every file of one commit, so that a push during a download cannot mix two versions."""
        try:
            api = f"/api/models/{quote(repo)}"
            commit = self._client.get(f"{api}/revision/{quote(revision, safe='')}").raise_for_status().json()["sha"]
            files = [
                HubFile(repo, commit, entry["path"], entry["size"], (entry.get("lfs") or {}).get("oid"))
                for entry in self._pages(f"{api}/tree/{commit}")
                if entry["type"] == "file"
            ]
        except httpx.HTTPError as error:
            raise self._problem(repo, error) from error
        except (ValueError, KeyError, TypeError) as error:
            raise Problem(
                f"{self._client.base_url.host} did not list the files of {repo}. Check HF_ENDPOINT."
            ) from error
        if any(file.path.startswith("/") or ".." in PurePosixPath(file.path).parts for file in files):
            raise Problem(f"{repo} lists a file outside its own folder. Use another model.")
        return files

    def stream(self, file: HubFile, offset: int = 0) -> Iterator[bytes]:
        """The file from `offset` to its end. A broken connection is taken up where it broke."""
        try:
            yield from resumed(partial(self._stream_once, file), _may_pass, offset=offset, size=file.size)
        except httpx.HTTPError as error:
            raise self._problem(f"{file.path} of {file.repo}", error) from error

    def download(self, file: HubFile, folder: Path) -> Path:
        """Save the file under `folder`, carrying on from an interrupted download. It gets its name only when whole."""
        target = folder / file.path
        draft = target.with_name(f"{target.name}.{file.revision[:12]}.partial")
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists():
            target.replace(draft)  # it is checked like any other
        with draft.open("a+b") as saved:
            if not file.sha256 or saved.tell() > file.size:
                saved.truncate(0)  # without a digest, what is there cannot be trusted
            saved.writelines(self.stream(file, saved.seek(0, os.SEEK_END)))
            saved.seek(0)
            intact = not file.sha256 or hashlib.file_digest(saved, "sha256").hexdigest() == file.sha256
        if not intact:
            draft.unlink()
            raise Problem(f"{file.path} of {file.repo} arrived damaged. Try again.")
        return draft.replace(target)

    def _pages(self, path: str) -> Iterator[dict[str, Any]]:
        query: httpx.QueryParams | None = httpx.QueryParams(recursive="true")
        while query:
            response = self._client.get(path, params=query).raise_for_status()
            yield from response.json()
            # Only the link's query is used: a mirror's links may lead back to the hub.
            link = response.links.get("next")
            query = httpx.URL(link["url"]).params if link else None

    def _stream_once(self, file: HubFile, offset: int) -> Iterator[bytes]:
        headers = {"Accept-Encoding": "identity"} | range_from(offset)
        url = f"/{quote(file.repo)}/resolve/{file.revision}/{quote(file.path)}"
        with self._client.stream("GET", url, headers=headers) as response:
            for chunk in body_from(offset, response.raise_for_status().status_code, response.iter_bytes()):
                offset += len(chunk)
                if offset > file.size:
                    raise Problem(f"{file.path} of {file.repo} is larger than was listed. Check HF_ENDPOINT.")
                yield chunk
        if offset < file.size:
            raise httpx.ReadError("the file is not of the size that was listed")

    def _problem(self, what: str, error: httpx.HTTPError) -> Problem:
        start = f"cannot get {what} from {self._client.base_url.host}"
        if not isinstance(error, httpx.HTTPStatusError):
            return Problem(f"{start}: {str(error) or type(error).__name__}. Check the network, or set HF_ENDPOINT.")
        # The hub answers 401 for a repository that does not exist, too.
        fix = "Try again later." if _may_pass(error) else "Check its name; a gated or private model needs HF_TOKEN."
        return Problem(f"{start}: HTTP {error.response.status_code}. {fix}")


@contextmanager
def open_hub() -> Iterator[Hub]:
    token = os.environ.get("HF_TOKEN", "").strip()
    with httpx.Client(
        base_url=os.environ.get("HF_ENDPOINT") or "https://huggingface.co",
        headers={"Authorization": f"Bearer {token}"} if token else {},
        follow_redirects=True,  # to the hub's CDN; httpx drops the token when the host changes
        timeout=httpx.Timeout(float(os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT") or 60), connect=15),
    ) as client:
        yield Hub(client)


def _may_pass(error: Exception) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code == 429 or error.response.status_code >= 500
    return isinstance(error, httpx.HTTPError)
