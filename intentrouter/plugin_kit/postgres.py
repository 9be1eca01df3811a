"""A plugin's own PostgreSQL database. The plugin must require `psycopg`: the core does not."""

import os
from abc import ABC, abstractmethod
from math import ceil
from typing import Any, Generic, TypeVar

from .._locks import Lock

__all__ = ["PostgreSQLDatabase"]

Pool = TypeVar("Pool")

_FIXED = {"autocommit": True, "prepare_threshold": None, "client_encoding": "utf8"}


class PostgreSQLDatabase(ABC, Generic[Pool]):
    """Subclass it, and write `open_pool`. `timeout` is the seconds that the network may be silent.

    `name` is for messages, and has no password. `what` names the setting, if the address is bad.
    """

    def __init__(self, what: str, address: str, timeout: float) -> None:
        import psycopg.conninfo

        try:
            given = psycopg.conninfo.conninfo_to_dict(address)
        except psycopg.Error:  # its text may quote the password
            raise ValueError(
                f"{what} is no valid URL or connection string. Write "
                "postgresql://user:password@host/database, with special characters percent-encoded."
            ) from None
        self.name = f"PostgreSQL database {given.get('dbname', '(the default)')!r}"
        limits = {"connect_timeout": ceil(timeout), "tcp_user_timeout": ceil(timeout * 1000)}
        self._parameters = {**limits, "target_session_attrs": "read-write", **given, **_FIXED}
        # By process id: a fork must neither use nor close what is its parent's.
        self._pools: dict[int, Any] = {}
        self._opening: dict[int, Lock] = {}

    @abstractmethod
    def open_pool(self, parameters: dict[str, Any]) -> Pool:
        """Anything with `close()`. `parameters` are for `psycopg.connect`, and suit PgBouncer."""

    def pool(self) -> Pool:
        """This process's. Opened when first needed, and again after `close()` or a fork."""
        pid = os.getpid()
        with self._opening.setdefault(pid, Lock()):
            pool = self._pools[pid] = self._pools.get(pid) or self.open_pool(self._parameters)
        return pool

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.close()
