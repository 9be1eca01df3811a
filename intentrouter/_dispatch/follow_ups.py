"""The requests that one attempt has sent."""

from collections.abc import Hashable, Iterable
from itertools import count
from typing import Generic, Protocol, TypeVar

from .._values.envelope import IntentEnvelope
from .._values.errors import ErrorInfo
from .._values.ids import new_id
from .._values.response import UNSTAMPED, AgentResponse
from .steps import has_undone, standing


class Sent(Protocol):
    @property
    def envelope(self) -> IntentEnvelope: ...
    @property
    def emitter(self) -> object: ...
    @property
    def response(self) -> AgentResponse | None: ...
    def cut_off(self) -> AgentResponse: ...


R = TypeVar("R", bound=Sent)


class FollowUps(Generic[R]):
    """Each is a request while it runs, and then its response. Any thread may add one."""

    __slots__ = ("_by_id", "_in_order", "_numbers", "_raised", "elsewhere", "has_undo", "is_open")

    def __init__(self) -> None:
        self._by_id: dict[str, R | AgentResponse] = {}  # oldest first
        self._in_order = 0
        self._raised: tuple[tuple[BaseException, ErrorInfo | None], ...] = ()
        self._numbers: dict[tuple[Hashable, int], str] = {}  # with the id of each one's holder
        self.elsewhere = False  # may work stand on another router, which is no part of the tree?
        self.has_undo = False  # is one of them a step with an undo?
        self.is_open = True  # until the attempt ends

    def __contains__(self, request_id: str) -> bool:
        return request_id in self._by_id

    def next_position(self) -> int:
        """For a follow-up from the handler's own thread or task."""
        self._in_order += 1
        return self._in_order - 1

    def take_number(self, asked: Hashable, request_id: str) -> int:
        """The lowest that no other holds which asks for the same."""
        claim = self._numbers.setdefault
        return next(each for each in count() if claim((asked, each), request_id) == request_id)

    def _free_number(self, failure: AgentResponse) -> None:
        """If it did nothing, the emitter's next try gets the key that a resend's first one will."""
        if standing([failure]) is None and not has_undone([failure]):
            for number, holder in self._numbers.copy().items():
                if holder == failure.metadata.request_id:
                    del self._numbers[number]

    def note_raised(self, exception: BaseException, failure: AgentResponse) -> None:
        """`call` is raising a follow-up's rejection in the agent."""
        self._raised += ((exception, failure.error),)

    def error_behind(self, exception: BaseException) -> ErrorInfo | None:
        return next((error for each, error in self._raised if each is exception), None)

    def add(self, request: R) -> bool:
        """False if the attempt has ended."""
        if request.envelope.routing.undo is not None:
            self.has_undo = True
        request_id = request.envelope.metadata.request_id
        if self.is_open and self._by_id.setdefault(request_id, request) is not request:
            self._by_id[new_id()] = request  # one envelope, sent twice to another router
        return self.is_open  # read after the write: `close` may have missed the request

    def settle(self, request: R, response: AgentResponse) -> None:
        """Let go of the record, or each tree would be a cycle for the collector."""
        key: str | None = request.envelope.metadata.request_id
        if self._by_id.get(key or "") is not request:
            key = next((key for key, each in self._by_id.copy().items() if each is request), None)
        if key is not None and request.emitter is None:
            self._note_elsewhere(response)
            del self._by_id[key]
        elif key is not None:
            self._by_id[key] = response
            if self._numbers and response.error is not None:
                self._free_number(response)

    def adopt(self, response: AgentResponse) -> bool:
        """Take in one that was made elsewhere. False if it is here already."""
        key = response.metadata.request_id or new_id()
        if key in self._by_id:
            return False
        self._by_id[key] = response
        return True

    def restore(self, responses: Iterable[AgentResponse]) -> None:
        self._by_id = {str(at): each for at, each in enumerate(responses)}

    def finished(self) -> list[AgentResponse]:
        return [each for each in self._by_id.copy().values() if isinstance(each, AgentResponse)]

    def running(self) -> list[R]:
        return [each for each in self._by_id.copy().values() if not isinstance(each, AgentResponse)]

    def include(self, response: AgentResponse) -> bool:
        """Is this the response of one of them, whose usage is in the tree already?"""
        return response.metadata is not UNSTAMPED and any(
            each.metadata.request_id == response.metadata.request_id
            for follow_up in self.finished()
            for each in follow_up.walk()
        )

    def failed_with(self, error: ErrorInfo) -> bool:
        return any(each.error is error for sent in self.finished() for each in (sent, *sent.walk()))

    def shut(self) -> None:
        self.is_open = False

    def close(self) -> tuple[AgentResponse, ...]:
        """Take no more, give up those that still run, and return the responses of all."""
        self.is_open = False
        if not self._by_id:
            return ()
        responses = []
        for each in self._by_id.copy().values():
            if isinstance(each, AgentResponse):
                responses.append(each)
                continue
            response = each.cut_off() if each.response is None else each.response
            if each.emitter is not None:
                responses.append(response)
            else:
                self._note_elsewhere(response)
        return tuple(responses)

    def _note_elsewhere(self, response: AgentResponse) -> None:
        if standing([response]) is not None:
            self.elsewhere = True
