"""Kept answers, and the batches that are fetching more. Several runs may share it.

An answer's key is a digest of its request and the model's fingerprint. A submission claims the keys of its batch
before the batch is created, so that a later run, or one beside it, finds the batch instead of paying again.
What concerns only one run is in temporary tables, which SQLite keeps on disk and removes by itself.
"""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from headrace_client.errors import HeadraceError, UsageError
from headrace_client.tables.task import Kept

ABANDONED_SECONDS = 90 * 86_400  # a submission that no run came back to is forgotten after this
FINISHED_SECONDS = 86_400  # a finished one stays this long, for a run beside the one that finished it

_KEYS_AT_ONCE = 900  # an older SQLite takes 999 parameters

_SHARED = """
PRAGMA page_size = 8192;
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS answers (
    key BLOB UNIQUE, kept_at REAL, usable INTEGER, input_tokens INTEGER, output_tokens INTEGER, value BLOB);
CREATE TABLE IF NOT EXISTS submissions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, idempotency_key TEXT, file_id TEXT, completion_window TEXT, batch_id TEXT,
    finished INTEGER DEFAULT 0, keep_until REAL);
CREATE TABLE IF NOT EXISTS claims (
    submission INTEGER, place INTEGER, key BLOB, size INTEGER, PRIMARY KEY (submission, place)) WITHOUT ROWID;
PRAGMA user_version = 1;
"""
_OWN = """
PRAGMA synchronous = NORMAL;
PRAGMA cache_size = -49152;
PRAGMA wal_autocheckpoint = 10000;
PRAGMA temp.cache_size = -49152;
PRAGMA temp.journal_mode = OFF;
CREATE TEMP TABLE wanted (key BLOB UNIQUE, size INTEGER, request BLOB);
CREATE TEMP TABLE failures (key BLOB PRIMARY KEY, error TEXT);
CREATE TEMP TABLE outgoing (place INTEGER PRIMARY KEY, wanted INTEGER, key BLOB, size INTEGER);
"""
_IS_KEPT = "EXISTS (SELECT 1 FROM answers WHERE answers.key = {} AND usable AND kept_at >= {})"


@dataclass
class Submission:
    id: int
    idempotency_key: str
    file_id: str
    completion_window: str
    batch_id: str | None  # None until the stack has said


class Cache:
    def __init__(self, database: sqlite3.Connection, lock: Path, since: float) -> None:
        self._db, self._lock, self._since = database, FileLock(lock, mode=0o600), since

    def want(self, requests: Iterable[tuple[bytes, int, bytes]]) -> None:
        """Note each key, size and request once. The request is left out where its answer is kept."""
        unless_kept = f"CASE WHEN {_IS_KEPT.format('?1', self._since)} THEN NULL ELSE ?3 END"
        with self._transaction("DEFERRED"):
            self._db.executemany(f"INSERT OR IGNORE INTO wanted VALUES (?1, ?2, {unless_kept})", requests)

    def total(self) -> tuple[int, int]:
        """How many requests are wanted, and their size."""
        count, size = self._db.execute("SELECT count(*), total(size) FROM wanted").fetchone()
        return count, int(size)

    def answered(self) -> list[tuple[int, int, int]]:
        """The size, input tokens and output tokens of each wanted request that has an answer."""
        query = "SELECT size, input_tokens, output_tokens FROM wanted CROSS JOIN answers USING (key)"
        return self._db.execute(query).fetchall()

    def outcomes(self, keys: Sequence[bytes]) -> dict[bytes, bytes | str]:
        """For each request this run's error, or else its answer."""
        found: dict[bytes, bytes | str] = {}
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            some = keys[start : start + _KEYS_AT_ONCE]
            among = f"key IN ({', '.join('?' * len(some))})"
            answers = f"SELECT key, value FROM answers WHERE {among} AND kept_at >= ?"
            found.update(self._db.execute(answers, (*some, self._since)))
            found.update(self._db.execute(f"SELECT key, error FROM failures WHERE {among}", some))
        return found

    def keep(self, answers: Sequence[tuple[bytes, Kept]], failures: Sequence[tuple[bytes, str]]) -> None:
        now = time.time()
        with self._transaction():
            self._db.executemany(
                "INSERT OR REPLACE INTO answers VALUES (?, ?, 1, ?, ?, ?)",
                ((key, now, kept.input_tokens, kept.output_tokens, kept.value) for key, kept in answers),
            )
            self._db.executemany("INSERT OR REPLACE INTO failures VALUES (?, ?)", failures)

    def reject(self, keys: Sequence[bytes]) -> None:
        """Have the next run ask again. The answers stay, since a run beside this one may be about to read them."""
        if keys:
            with self._transaction():
                self._db.executemany("UPDATE answers SET usable = 0 WHERE key = ?", ((key,) for key in keys))

    @contextmanager
    def sending(self, say: Callable[[str], None]) -> Iterator[None]:
        """One run at a time decides what is missing, and claims it."""
        try:
            self._lock.acquire(timeout=2)
        except Timeout:
            say("Waiting for another run on this cache to finish its upload.")
            self._lock.acquire()
        try:
            yield
        finally:
            self._lock.release()

    def choose_outgoing(self, running: Iterable[Submission]) -> int:
        """Choose the wanted requests that have no answer, have not failed and are not running. Returns how many."""
        ids = ", ".join(str(submission.id) for submission in running)
        with self._transaction("DEFERRED"):
            self._db.execute("DELETE FROM outgoing")
            chosen = self._db.execute(
                f"""INSERT INTO outgoing (wanted, key, size) SELECT rowid, key, size FROM wanted
                WHERE request IS NOT NULL AND NOT {_IS_KEPT.format("wanted.key", self._since)}
                AND key NOT IN (SELECT key FROM failures)
                AND key NOT IN (SELECT key FROM claims WHERE submission IN ({ids})) ORDER BY rowid"""
            )
        return chosen.rowcount

    def outgoing(self) -> Iterator[bytes]:
        """The chosen requests. Their places count from 1."""
        query = "SELECT request FROM outgoing CROSS JOIN wanted ON wanted.rowid = outgoing.wanted ORDER BY place"
        return (request for (request,) in self._db.execute(query))

    def claim_outgoing(self, file_id: str, completion_window: str) -> Submission:
        made = uuid4().hex, file_id, completion_window
        query = "INSERT INTO submissions (idempotency_key, file_id, completion_window, keep_until) VALUES (?, ?, ?, ?)"
        with self._transaction():
            number = self._db.execute(query, (*made, time.time() + ABANDONED_SECONDS)).lastrowid or 0
            self._db.execute("INSERT INTO claims SELECT ?, place, key, size FROM outgoing", (number,))
        return Submission(number, *made, None)

    def note_batch(self, submission: Submission, batch_id: str) -> None:
        submission.batch_id = batch_id
        self._db.execute("UPDATE submissions SET batch_id = ? WHERE id = ?", (batch_id, submission.id))

    def submissions(self) -> list[Submission]:
        """Those that claim something which this run still needs, oldest first."""
        query = """SELECT id, idempotency_key, file_id, completion_window, batch_id FROM submissions
            WHERE NOT finished AND EXISTS (SELECT 1 FROM claims CROSS JOIN wanted USING (key)
                WHERE submission = submissions.id AND request IS NOT NULL) ORDER BY id"""
        return [Submission(*row) for row in self._db.execute(query)]

    def claims(self, submission: Submission, first: int, end: int) -> dict[int, tuple[bytes, int]]:
        """The key and size of its requests, from one place up to another."""
        query = "SELECT place, key, size FROM claims WHERE submission = ? AND place >= ? AND place < ?"
        return {place: (key, size) for place, key, size in self._db.execute(query, (submission.id, first, end))}

    def finish(self, submissions: Iterable[Submission]) -> None:
        now = time.time()
        with self._transaction():
            finished = ((now + FINISHED_SECONDS, each.id) for each in submissions)
            self._db.executemany("UPDATE submissions SET finished = 1, keep_until = ? WHERE id = ?", finished)
            self._db.execute(
                "DELETE FROM claims WHERE submission IN (SELECT id FROM submissions WHERE keep_until < ?)", (now,)
            )
            self._db.execute("DELETE FROM submissions WHERE keep_until < ?", (now,))

    @contextmanager
    def _transaction(self, kind: str = "IMMEDIATE") -> Iterator[None]:
        """A DEFERRED one writes only this run's own tables, and holds nobody up."""
        self._db.execute(f"BEGIN {kind}")
        with self._db:
            yield


@contextmanager
def open_cache(folder: Path, *, fresh: bool) -> Iterator[Cache]:
    """With `fresh`, the answers that were kept before now do not count."""
    path, lock = folder / "answers.sqlite", folder / "answers.lock"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
    except OSError as error:
        raise UsageError(f"cannot keep answers in {folder}: {error.strerror}. Give another --cache.") from error
    try:
        with closing(sqlite3.connect(path, timeout=600, isolation_level=None)) as database:
            if not database.execute("PRAGMA user_version").fetchone()[0]:
                with FileLock(lock, mode=0o600):
                    database.executescript(_SHARED)
            database.executescript(_OWN)
            yield Cache(database, lock, time.time() if fresh else 0)
    except sqlite3.DatabaseError as error:
        raise HeadraceError(
            f"cannot use {path}: {error}. Make room there and in TMPDIR, or give another --cache."
        ) from error
