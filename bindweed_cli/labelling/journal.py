"""The database that a labelling session lives in. Each change is stored before it is answered."""

import sqlite3
import threading
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from bindweed_cli.core.errors import BindweedError

VERSION = 1
Kind = Literal["step", "round", "copy", "start", "set names"]
Entry = TypeVar("Entry")


class Journal:
    """Lists of JSON entries, by kind. One process holds it at a time, and a kill frees it."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._database = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            self._run("PRAGMA locking_mode = EXCLUSIVE")
            self._run("PRAGMA journal_mode = WAL")
            version = self._run("PRAGMA user_version")[0][0]
            if version > VERSION:
                raise BindweedError(f"{path} has journal format {version}, from a newer bindweed. Upgrade bindweed.")
            self._run("CREATE TABLE IF NOT EXISTS entries (number INTEGER PRIMARY KEY, kind TEXT, json BLOB)")
            self._run(f"PRAGMA user_version = {VERSION}")
        except BindweedError:
            self.close()
            raise

    def read(self, kind: Kind, form: type[Entry]) -> list[Entry]:
        rows = self._run("SELECT json FROM entries WHERE kind = ? ORDER BY number", kind)
        return [msgspec.json.decode(text, type=form) for (text,) in rows]

    def append(self, kind: Kind, entry: object) -> None:
        self._run("INSERT INTO entries (kind, json) VALUES (?, ?)", kind, msgspec.json.encode(entry))

    def drop_last(self, kind: Kind) -> None:
        self._run("DELETE FROM entries WHERE number = (SELECT max(number) FROM entries WHERE kind = ?)", kind)

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _run(self, statement: str, *values: object) -> list[Any]:
        try:
            with self._lock:
                return self._database.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            if "locked" in str(error):
                folder = self._path.parents[1]
                raise BindweedError(f"Another `bindweed label` has {folder} open. Use its page, or stop it.") from None
            raise BindweedError(f"Cannot use {self._path}: {error}.") from None
