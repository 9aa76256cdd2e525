"""Keeps records on the disk, so that memory does not grow with them."""

import sqlite3


class Spool:
    """Lists of records, each under a key. It must be closed."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # a temporary file, which SQLite removes
        self._database.execute("CREATE TABLE records (key TEXT, content BLOB)")
        self._database.execute("CREATE INDEX keys ON records (key)")

    def close(self) -> None:
        self._database.close()

    def append(self, key: object, content: bytes) -> None:
        self._database.execute("INSERT INTO records VALUES (?, ?)", (ascii(key), content))

    def read(self, key: object) -> list[bytes]:
        """In the order in which they came."""
        query = "SELECT content FROM records WHERE key = ? ORDER BY rowid"
        return [content for (content,) in self._database.execute(query, (ascii(key),))]
