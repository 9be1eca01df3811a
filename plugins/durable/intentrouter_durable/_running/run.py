"""One run of a durable request: from taking its lease to saying how it ended."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from intentrouter import AgentResponse, ErrorInfo, Router
from intentrouter.plugin_kit import Lock, Request, printable

from .. import _errors as errors
from .._errors import StoreError
from .._storage.lease import Cancelled, Changes, Lease, LeaseLost
from .._storage.records import Ending, Status
from .codec import Codec
from .history import History
from .keeper import Keeper, log


class Run:
    """Hold `lock` to touch `history`, `running` or `has_run`: steps come from many threads."""

    def __init__(
        self,
        router: Router,
        root: Request,
        lease: Lease,
        history: History,
        keeper: Keeper,
        *,
        is_first: bool,
    ) -> None:
        self.router = router
        self.codec = Codec(router.converter)
        self.lease = lease
        self.history = history
        self.lock = Lock()
        self.changed = self.lock.condition()
        self.running: set[str] = set()  # ids of the attempts under way, abandoned ones too
        self.has_run = not is_first  # has an agent ever been at work under this key?
        self._root: Request | None = root  # None once the run has ended
        self._keeper = keeper
        self._waits = False
        self._cut_off = False  # by something that says nothing about the request itself
        self._holds_on = False
        self._refusals: list[ErrorInfo] = []
        keeper.add(self)

    def commit(self) -> None:
        with self._stopping_on_failure():
            self.lease.save(self.history.changes)
            self.history.changes = Changes()

    def renew(self) -> None:
        try:
            self.lease.renew()
        except LeaseLost as lost:
            with self.lock:  # if `end` has just released it, the answer stands
                self._lose(lost)
        except StoreError as error:  # there are more tries before the lease ends
            log.warning("A lease was not renewed. %s", error)

    def ask(self, attempt_id: str, question: str) -> str | None:
        """A person's answer. If there is none yet, the run stops to wait for it."""
        with self._stopping_on_failure():
            answer = self.lease.ask(attempt_id, question)
            if answer is None:
                self._wait_for_a_person()
            return answer
        return None

    def load(self, answer: str) -> AgentResponse | None:
        with self._stopping_on_failure():
            return self.codec.load(answer)
        return None

    def stop(self, error: ErrorInfo, *, recover: bool = False) -> None:
        """Abort the request. With `recover`, it is to be resumed though nobody sends it again."""
        root = self._root
        if root is not None and root.aborted is None:
            self._cut_off = recover
            root.abort(error)

    def note_refusal(self, error: ErrorInfo | None) -> None:
        """A limit or an open circuit says when to come back, and that must not use up runs."""
        if error is not None and "retry_after" in error.details:
            self._refusals.append(error)

    def end(self, error: ErrorInfo | None) -> None:
        """Commit the outcome, and release the lease unless an abandoned attempt still runs."""
        root = self._root
        if root is None:
            return
        self._keeper.remove(self)
        with self.lock:
            error = root.aborted or error
            with self._stopping_on_failure():
                if error is not None and not (self.has_run or self.running):
                    self.lease.free_key()
                else:
                    self._holds_on = bool(self.running)
                    ending = self._ending(error, aborted=root.aborted is not None)
                    self.lease.end(self.history.changes, ending, hold_on=self._holds_on)
                    self.history.changes = Changes()
            self._root = None

    def attempt_over(self, attempt_id: str) -> None:
        self.running.discard(attempt_id)
        if self._holds_on and not self.running:
            with suppress(StoreError):  # the lease then runs out by itself
                self.lease.release()

    def _wait_for_a_person(self) -> None:
        request = self.lease.request
        error = errors.waiting(request.request_id, self.lease.store.questions(of=request.id))
        with self.lock:
            self.stop(error)
            self._waits = self._waits or (self._root is not None and self._root.aborted is error)

    def _ending(self, error: ErrorInfo | None, *, aborted: bool) -> Ending:
        if error is None:
            return Ending(Status.SUCCEEDED)
        before, code = self.lease.request, printable(error.code)
        if self._waits:
            return Ending(Status.WAITING, code)
        answered = before.answers > 0  # then its sender has long gone, and will not try again
        counts = not any(each in self._refusals for each in _with_causes(error))
        if aborted:
            return Ending(Status.INTERRUPTED, code, self._cut_off or before.due or answered, counts)
        return Ending(Status.FAILED, code, answered and errors.is_transient(error), counts)

    @contextmanager
    def _stopping_on_failure(self) -> Iterator[None]:
        try:
            yield
        except LeaseLost as lost:
            self._lose(lost)
        except StoreError as error:
            log.error("A durable request has stopped. %s", error)
            self.stop(errors.store_failed(error), recover=True)

    def _lose(self, lost: LeaseLost) -> None:
        self._keeper.remove(self)
        error = errors.CANCELLED if isinstance(lost, Cancelled) else errors.lease_lost()
        self.stop(error, recover=True)


def _with_causes(error: ErrorInfo | None) -> Iterator[ErrorInfo]:
    while error is not None:
        yield error
        error = error.cause
