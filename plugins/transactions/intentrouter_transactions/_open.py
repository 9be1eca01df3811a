"""A transaction that is under way, and afterwards what became of it."""

import threading
from collections.abc import Callable
from typing import Generic, Protocol, TypeAlias, TypeVar

Link = TypeVar("Link")  # what a transaction is open on: a connection or a session
Callback: TypeAlias = Callable[[], object]


class Transaction(Protocol[Link]):
    """One attempt's: a whole transaction, or a savepoint. It ends by `commit` or `roll_back`."""

    link: Link

    def check(self) -> None:
        """Write what is pending, and raise if it can only be rolled back."""

    def commit(self) -> list[Callback]:
        """Returns what has waited for this commit. If it raises, it has rolled back."""

    def roll_back(self) -> None: ...


class Open(Generic[Link]):
    """The host's has no `transaction`, and is over for the plugin when its request is."""

    def __init__(
        self,
        link: Link,
        transaction: Transaction[Link] | None = None,
        outer: "Open[Link] | None" = None,
    ) -> None:
        self.link = link
        self.transaction = transaction
        self._outer = outer
        self._thread = threading.get_ident()
        self._is_over = threading.Event()
        self._is_kept = True

    @property
    def is_here(self) -> bool:
        return self._thread == threading.get_ident()

    @property
    def holder(self) -> "Open[Link] | None":
        """Itself while it lasts, and then the nearest one around it that still does."""
        return self._outer and self._outer.holder if self._is_over.is_set() else self

    @property
    def is_held_elsewhere(self) -> bool:
        holder = self.holder
        return holder is not None and not holder.is_here

    @property
    def was_rolled_back(self) -> bool:
        return not self._is_kept or (self._outer is not None and self._outer.was_rolled_back)

    def end(self, *, kept: bool) -> None:
        self._is_kept = kept
        self._is_over.set()

    def wait(self, seconds: float | None) -> bool:
        """For the end of the outermost. False if the time runs out first."""
        return self._is_over.wait(seconds) if self._outer is None else self._outer.wait(seconds)
