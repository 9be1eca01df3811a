"""Ending one attempt's transaction, so that its rows agree with its answer."""

from collections.abc import Generator
from typing import Generic

from intentrouter import AgentResponse, ErrorInfo
from intentrouter.plugin_kit import Attempt

from . import _errors
from ._open import Callback, Link, Open, Transaction


class Running(Generic[Link]):
    """`propagate` is the router's: exceptions that are nobody's failure, and must pass."""

    def __init__(
        self,
        attempt: Attempt,
        transaction: Transaction[Link],
        outer: Open[Link] | None,
        propagate: tuple[type[BaseException], ...],
    ) -> None:
        self.open = Open(transaction.link, transaction, outer)
        self.committed: list[Callback] = []  # what has waited for the commit
        self._attempt = attempt
        self._transaction = transaction
        self._propagate = propagate

    def around_the_agent(self, *, keep: bool) -> Generator[None, AgentResponse, AgentResponse]:
        """Without `keep`, it is rolled back even if the agent succeeds."""
        try:
            response = yield
            broken = fault_of(self._transaction, self._propagate)
            error = response.error or self._objection(broken)
            if error is not None and broken is None:
                self._attempt.undo()  # now, while each undo can read its step's rows
        except BaseException:
            self._roll_back()
            raise
        if error is None and keep:
            error = self._commit()
        else:
            self._roll_back()
        if error is None:
            return response
        undone = self._attempt.undo()
        return AgentResponse.failure(error) if response.ok else undone

    def _objection(self, broken: Exception | None) -> ErrorInfo | None:
        """Why the work of an agent that has succeeded cannot be kept."""
        if broken is not None:
            return _errors.failed(self._attempt, "was rolled back", broken)
        return self._attempt.settle()

    def _commit(self) -> ErrorInfo | None:
        is_kept = False
        try:
            self.committed = self._transaction.commit()
            is_kept = True
        except self._propagate:
            raise
        except Exception as error:
            return _errors.failed(self._attempt, "failed to commit", error)
        finally:
            self.open.end(kept=is_kept)
        return None

    def _roll_back(self) -> None:
        try:
            self._transaction.roll_back()
        except self._propagate:
            raise
        except Exception:  # such as a lost connection, which the database rolls back by itself
            _errors.log.exception("Rolling back raised")
        finally:
            self.open.end(kept=False)


def fault_of(
    transaction: Transaction[Link], propagate: tuple[type[BaseException], ...]
) -> Exception | None:
    """Why it can only be rolled back, if so."""
    try:
        transaction.check()
    except propagate:
        raise
    except Exception as error:
        return error
    return None
