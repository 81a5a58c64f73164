"""Keep every finished leg of a run in an SQLite file, under a checksum of all that decides it.

A seed repeats a run. So to resume one is to repeat it, reading each leg that is there in place of running it.
"""

import hashlib
import sqlite3
import time
from pathlib import Path

import numpy as np

from dsl.backend.graph.store import Floats
from dsl.grammar.errors import Error
from dsl.grammar.files import FilePath

APPLICATION_ID = int.from_bytes(b"dsl1")
SECONDS_BETWEEN_COMMITS = 1.0
CHECKSUM_BYTES = 32


def _checksum(key: bytes, rows: int, content: bytes) -> bytes:
    """SQLite does not notice damage inside a value. A leg that fails this is run again."""
    return hashlib.sha256(key + str(rows).encode() + content).digest()


class Checkpoint:
    def __init__(self, path: FilePath, seed: int) -> None:
        """The seed is recorded in a new file. `self.seed` is the file's own."""
        self.path, self.committed = Path(path).expanduser(), time.monotonic()
        self.fault: str | None = None  # why writing has failed, if it has
        try:
            self.file = sqlite3.connect(self.path)
            self.seed = self._open(seed)
        except sqlite3.Error as fault:
            raise Error(f"{path} cannot be used as a checkpoint: {fault}") from fault

    def _open(self, seed: int) -> int:
        if not self.file.execute("select count(*) from sqlite_master").fetchone()[0]:
            self.file.executescript(f"""begin;
                pragma application_id = {APPLICATION_ID};
                create table run (seed text);
                insert into run values ('{int(seed)}');
                create table legs (key blob primary key, rows integer, content blob);
                commit;""")
        if self.file.execute("pragma application_id").fetchone()[0] != APPLICATION_ID:
            raise sqlite3.DatabaseError("it is another program's database")
        return int(self.file.execute("select seed from run").fetchone()[0])

    def get(self, key: bytes) -> Floats | None:
        try:
            found = self.file.execute("select rows, content from legs where key = ?", [key]).fetchone()
        except sqlite3.Error:  # what cannot be read is run again
            return None
        if not found or not isinstance(found[1], bytes):
            return None
        rows, checksum, content = found[0], found[1][:CHECKSUM_BYTES], found[1][CHECKSUM_BYTES:]
        return np.frombuffer(content).reshape(rows, -1) if checksum == _checksum(key, rows, content) else None

    def put(self, legs: dict[bytes, Floats], final: bool = False) -> None:
        """A full disk does not stop the run, and leaves what was written before."""
        try:
            rows = [
                (key, len(leg), _checksum(key, len(leg), leg.tobytes()) + leg.tobytes())
                for key, leg in legs.items()
            ]
            self.file.executemany("insert or replace into legs values (?, ?, ?)", rows)
            if final or time.monotonic() - self.committed > SECONDS_BETWEEN_COMMITS:
                self.file.commit()
                self.committed = time.monotonic()
        except sqlite3.Error as fault:
            self.fault = f"The checkpoint {self.path} is incomplete: {fault}. The draws are not affected."

    def close(self) -> None:
        self.put({}, final=True)
        self.file.close()
