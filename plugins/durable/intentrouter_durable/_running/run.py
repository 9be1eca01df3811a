"""One run of a durable request: from taking its lease to saying how it ended."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import attrs

from intentrouter import AgentResponse, ErrorCode, ErrorInfo, Router
from intentrouter.plugin_kit import Lock, Request, printable

from .. import _errors as errors
from .._errors import StoreError, log
from .._storage import waits
from .._storage.lease import Cancelled, Changes, Lease, LeaseLost
from .._storage.records import Ending, Outcome, Status, Step, StoredWait
from .activity import Activity
from .codec import Codec, Outputs
from .history import History
from .keeper import Keeper
from .links import linked
from .undos import Undos


class Run:
    """Hold `lock` to touch `history`, `activity` or `has_run`: steps come from many threads."""

    def __init__(
        self,
        router: Router,
        root: Request,
        lease: Lease,
        history: History,
        keeper: Keeper,
        *,
        is_first: bool,
        lacks: list[str],
    ) -> None:
        self.router = router
        self.codec = Codec(router.converter)
        self.lease = lease
        self.history = history
        self.lock = Lock()
        self.changed = self.lock.condition()
        self.activity = Activity(self.changed)
        self.undos = Undos(self)
        self.has_run = not is_first  # has an agent ever been at work under this key?
        self.lacks = lacks  # the baggage entries whose secrets were not stored
        # Its sender was told that it would go on, or has long gone, and will not try again.
        self.is_owed_an_ending = lease.request.due or lease.request.answers > 0
        self.ending: Ending | None = None  # as it was committed
        self._root: Request | None = root  # None once the run has ended
        self._keeper = keeper
        self._stopped_by: ErrorInfo | None = None
        self._undos_under_way: list[Request] = []  # an abort of the root does not reach them
        self._has_handed_on = lease.undo_only
        self._waits = False
        self._open_waits: dict[str, Request] = {}  # by their attempts' ids, as below
        self._withdrawn: set[str] = set()
        self._cut_off = False  # by something that says nothing about the request itself
        self._counts = True
        self._holds_on = False
        self._refusals: list[ErrorInfo] = []
        self._on_record: dict[int, tuple[AgentResponse, Step]] = {}  # by the response's `id`
        keeper.add(self)

    def commit(self) -> None:
        with self._stopping_on_failure():
            self.lease.save(self.history.changes, extend=self._root is not None)
            self.history.changes = Changes()

    @property
    def is_over(self) -> bool:
        return self._root is None or self._root.aborted is not None

    def commit_undos(self) -> None:
        if self._root is not None:
            self.commit()
            return
        with self._stopping_on_failure():
            self.lease.leave_undos(self.history.changes)
            self.history.changes, self._has_handed_on = Changes(), False

    def admit_undo(self, request: Request) -> ErrorInfo | None:
        """Nothing starts unrecorded, so it is left for a later run if this one has stopped."""
        self._undos_under_way.append(request)
        return self._stopped_by or (errors.lease_lost() if self._root is None else None)

    def hand_on_its_undos(self) -> bool:
        """True once, if it has ended with undos that it has not tried."""
        if self.ending is None or self.activity.running or self._has_handed_on:
            return False
        is_cancelled = self.ending.status is Status.CANCELLED and self.ending.due
        self._has_handed_on = is_cancelled or self.undos.has_untried()
        return self._has_handed_on

    def look_at(self, new: waits.NewWait) -> StoredWait | None:
        with self._stopping_on_failure():
            found = self.lease.look_at(self.history.changes, new, self.codec.misfit)
            self.history.changes = Changes()
            return found
        return None

    def note_open_wait(self, wait: StoredWait, request: Request) -> None:
        self._open_waits[wait.attempt] = request
        if wait.outcome is Outcome.WITHDRAWN:
            self._withdrawn.add(wait.attempt)

    def withdraw(self, attempt_ids: Iterable[str]) -> None:
        if fresh := set(attempt_ids) - self._withdrawn:
            with self._stopping_on_failure():
                self.lease.set_withdrawn(dict.fromkeys(fresh, True))
                self._withdrawn |= fresh

    def stop_to_wait(self) -> None:
        """A wait that was cancelled just now may not have noticed, and soon all look cancelled."""
        if self._root is None or self._root.aborted:
            return
        request, store = self.lease.request, self.lease.store
        changed = {
            id: each.abandoned
            for id, each in self._open_waits.items()
            if each.abandoned != (id in self._withdrawn)
        }
        with self._stopping_on_failure():
            if changed:
                self.lease.set_withdrawn(changed)
            error = errors.waiting(request.request_id, waits.questions(store, of=request.id))
            self.stop(error)
            self._waits = self._root.aborted is error

    def note_on_record(self, response: AgentResponse, step: Step) -> None:
        self._on_record[id(response)] = response, step

    def dump(self, response: AgentResponse, outputs: Outputs) -> str:
        def step_of(follow_up: AgentResponse) -> str | None:
            known = self._on_record.get(id(follow_up))
            return known[1].id if known else None

        return self.codec.dump(linked(response, step_of), outputs)

    def load(self, answer: str) -> AgentResponse | None:
        with self._stopping_on_failure():
            return self.codec.load(answer, self.history.answer_of)
        return None

    def stop(self, error: ErrorInfo, *, recover: bool = False, counts: bool = True) -> None:
        """Abort the request. With `recover`, it is to be resumed though it has had no effect.

        A run that only finds something missing or changed does not `count` towards `max_runs`.
        """
        root = self._root
        if error.code in errors.CUT_OFF:
            error = errors.with_id(error, self.lease.request.request_id)
        if root is not None and root.aborted is None:
            self._cut_off, self._counts = recover, counts
            root.abort(error)
        self._stopped_by = self._stopped_by or error
        for undo in self._undos_under_way:
            undo.abort(error)

    def lose(self, lost: LeaseLost) -> None:
        self._keeper.remove(self)
        error = errors.CANCELLED if isinstance(lost, Cancelled) else errors.lease_lost()
        self.stop(error, recover=True)

    def note_refusal(self, error: ErrorInfo | None) -> None:
        """A limit or an open circuit says when to come back, and that must not use up runs."""
        if error is not None and "retry_after" in error.details:
            self._refusals.append(error)

    def end(self, error: ErrorInfo | None) -> None:
        """Commit the outcome, and release the lease unless an abandoned attempt still runs."""
        root = self._root
        if root is None:
            return
        with self.lock:
            try:
                with self._stopping_on_failure():
                    self._commit_ending(root, root.aborted or error)
            finally:
                self._root = None
                self._keeper.remove(self)

    def attempt_over(self, attempt_id: str) -> None:
        self.activity.note_end(attempt_id)
        if self._holds_on and not self.activity.running:
            with suppress(StoreError):  # the lease then runs out by itself
                self.lease.release()

    def _commit_ending(self, root: Request, error: ErrorInfo | None) -> None:
        self._holds_on = bool(self.activity.running)
        if error is not None and not (self.has_run or self._holds_on or self._waits):
            self.lease.free_key()
            return
        ending = attrs.evolve(
            self._ending(error, aborted=root.aborted is not None),
            undos_due=bool(self.history.undos_due()),
            can_undo=bool(self.history.undoable()),
        )
        self.ending = self.lease.end(self.history.changes, ending, hold_on=self._holds_on)
        self.history.changes = Changes()
        if self.ending.status is Status.CANCELLED:
            raise Cancelled
        if ending.due and error is not None and error.code not in errors.SAYS_IT_GOES_ON:
            due = errors.with_id(errors.stays_due(error), self.lease.request.request_id)
            root.abort(due, replace=True)

    def _ending(self, error: ErrorInfo | None, *, aborted: bool) -> Ending:
        if self.lease.undo_only:
            return Ending(self.lease.request.status, self.lease.request.error)
        if error is None:
            return Ending(Status.SUCCEEDED)
        code = printable(error.code)
        if self._waits:
            return Ending(Status.WAITING, code)
        sealed = self.history.sealed_at_the_root()
        if aborted:
            # A deadline is the sender's own, who hears of it and decides.
            has_effect = error.code is not ErrorCode.DEADLINE_EXCEEDED and self.history.has_work()
            is_owed = self.is_owed_an_ending or bool(sealed or self.history.undoable())
            due = self._cut_off or is_owed or has_effect
        else:
            stands_for_good = any(each.error == code for each in sealed)
            due = self.is_owed_an_ending and errors.may_pass(error) and not stands_for_good
        causes = list(errors.causes(error))
        refusal = next((each for each in causes if each in self._refusals), None)
        lacks_an_agent = any(each.code is ErrorCode.CAPABILITY_NOT_FOUND for each in causes)
        return Ending(
            Status.INTERRUPTED if aborted or due else Status.FAILED,
            code,
            due,
            counts=self._counts and refusal is None and not lacks_an_agent,
            retry_after=errors.retry_after(refusal),
        )

    @contextmanager
    def _stopping_on_failure(self) -> Iterator[None]:
        try:
            yield
        except LeaseLost as lost:
            self.lose(lost)
        except StoreError as error:
            log.error("A durable request has stopped. %s", error)
            self.stop(errors.store_failed(error), recover=True)
