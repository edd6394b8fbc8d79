"""One gateway's SQLite file of records. Every call blocks, and may raise one of `FAULTS`."""

import logging
import math
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from gateway.observe.records import MAX_TURNED_AWAY, Figures, Query, ended_at

logger = logging.getLogger(__name__)
FORMAT = 1
FAULTS = (sqlite3.Error, OSError)
DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
BUSY_SECONDS = 0.5
"""How long to wait for another program's lock."""
DISK_SECONDS = 3
"""How long to wait for the disk."""
DAY = 86400
SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS requests (
    id TEXT PRIMARY KEY,
    ended REAL NOT NULL,
    seconds REAL NOT NULL,
    turned_away INTEGER NOT NULL,
    running_in TEXT,
    record TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS by_end ON requests (ended);
CREATE INDEX IF NOT EXISTS turned_away_by_end ON requests (ended) WHERE turned_away;
CREATE TABLE IF NOT EXISTS limits (name TEXT PRIMARY KEY, value REAL NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
DROP_TURNED_AWAY = """
DELETE FROM requests WHERE rowid IN
    (SELECT rowid FROM requests WHERE turned_away ORDER BY ended DESC LIMIT -1 OFFSET ?)
"""
DROP_OLDEST = """
DELETE FROM requests WHERE rowid IN
    (SELECT rowid FROM requests ORDER BY ended LIMIT (SELECT count(*) / 20 + 1 FROM requests))
"""
USED_BYTES = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
SEARCH = """
SELECT record FROM requests
WHERE ended >= :since AND seconds >= :slower_than AND substr(id, 1, length(:id)) = :id
    AND running_in IS NOT :run
ORDER BY ended DESC LIMIT :last
"""


class Row(NamedTuple):
    figures: Figures
    turned_away: bool = False
    running_in: str | None = None
    """The run of the gateway in which the request has not ended yet."""


class Database:
    """It connects for each call, so a file that was removed or mended is used at the next one."""

    def __init__(self, path: Path, days: float, max_bytes: int) -> None:
        self.path = path
        self._days, self._max_bytes = days, max_bytes
        self._lock = threading.Lock()

    def write(self, rows: Iterable[Row], now: float) -> None:
        """Add or replace the rows, and drop what is over a limit."""
        with self._connected() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            for figures, turned_away, running_in in rows:
                with suppress(UnicodeError):  # A file's name in a message may be no valid text.
                    record = msgspec.json.encode(figures).decode()
                    keys = (figures["id"], ended_at(figures), figures["seconds"])
                    connection.execute(
                        "REPLACE INTO requests VALUES (?, ?, ?, ?, ?, ?)",
                        (*keys, turned_away, running_in, record),
                    )
            connection.execute("REPLACE INTO limits VALUES ('days', ?)", (self._days,))
            connection.execute("DELETE FROM requests WHERE ended < ?", (now - self._days * DAY,))
            connection.execute(DROP_TURNED_AWAY, (MAX_TURNED_AWAY,))
            while connection.execute(USED_BYTES).fetchone()[0] > self._max_bytes:
                if not connection.execute(DROP_OLDEST).rowcount:
                    break

    def search(self, query: Query, run: str, now: float) -> list[Figures]:
        """Newest first, without the requests that are still running in `run`."""
        if not self.path.exists():
            return []
        since = max(query.since, now - self._days * DAY)
        with self._connected() as connection:
            rows = connection.execute(SEARCH, query._asdict() | {"since": since, "run": run})
            records = [record for (record,) in rows]
        found = []
        for record in records:
            with suppress(msgspec.DecodeError, UnicodeError):  # SQLite misses damage in a value.
                found.append(msgspec.json.decode(record, type=Figures))
        return found

    def tidy(self, now: float) -> None:
        """Apply the limits while no request comes, and to the files of gateways that are gone."""
        for path in self.path.parent.glob("*.sqlite*"):
            with suppress(*FAULTS):
                days = (now - path.stat().st_mtime) / DAY
                if days > self._days and days > self._days_kept_in(path):
                    path.unlink()
        if self._days and self.path.exists():
            self.write([], now)

    def _days_kept_in(self, path: Path) -> float:
        """Another gateway may keep its records, and so its journal, for longer than this one."""
        database = path.with_suffix(".sqlite") if path.suffix == ".sqlite-journal" else path
        if database == self.path or database.suffix == ".damaged":
            return self._days
        read_only = f"{database.as_uri()}?mode=ro"
        with closing(sqlite3.connect(read_only, timeout=0, uri=True)) as connection:
            row = connection.execute("SELECT value FROM limits WHERE name = 'days'").fetchone()
        return float(row[0]) if row else math.inf

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        # Without a limit, a disk that hangs would gather a thread for each search.
        if not self._lock.acquire(timeout=DISK_SECONDS):
            raise TimeoutError
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):  # SQLite would make it readable by all.
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
            with closing(sqlite3.connect(self.path, timeout=BUSY_SECONDS)) as connection:
                connection.text_factory = bytes
                _check_format(connection)
                yield connection
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in DAMAGE:
                aside = self.path.replace(f"{self.path}.damaged")
                logger.warning("the history of requests was damaged, and is now %s", aside)
            raise
        finally:
            self._lock.release()


def _check_format(connection: sqlite3.Connection) -> None:
    (found,) = connection.execute("PRAGMA user_version").fetchone()
    if not found:
        connection.executescript(SCHEMA)
    elif found != FORMAT:
        raise sqlite3.NotSupportedError(
            f"it has format {found}, and this version reads {FORMAT}. Upgrade, or remove the file"
        )
