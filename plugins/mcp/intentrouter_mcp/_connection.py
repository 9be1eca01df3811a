"""The connection that a server's agents share: a thread with an event loop, and a session on it."""

import os
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack
from typing import Any

import anyio
import attrs
from anyio.abc import TaskGroup, TaskStatus
from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import MCPError
from mcp.shared.dispatcher import ProgressFnT
from mcp.types import (
    CONNECTION_CLOSED,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    PARSE_ERROR,
    CallToolResult,
    Tool,
)

from intentrouter import AgentContext, AgentResponse, ErrorCode, ErrorInfo
from intentrouter.plugin_kit import Lock

from ._departure import Departure
from ._effects import MAY_HAVE_RUN
from ._endpoint import Endpoint
from ._lost import Lost
from ._progress import Inbox
from ._session import Forgotten, NoSuchTool, Session, log

TOOL_ERROR = "TOOL_ERROR"
TOO_LARGE = 413  # the same payload would be refused again
_REJECTIONS = (PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS)

Outcome = AgentResponse | ErrorInfo


class Connection:
    _portal: BlockingPortal

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.label = f"MCP server {endpoint.prefix!r}"
        self._session: Session | None = None
        self._holders = 0
        self._lock = Lock()
        self._closing = ExitStack()

    @property
    def failure(self) -> Lost | None:
        """Why the latest try to connect failed, if it did."""
        return self._session.failure if self._session else None

    def discover(self) -> dict[str, Tool]:
        """List the tools and hang up, so that a router which never starts holds nothing."""
        try:
            return self._open()
        finally:
            self._closing.close()

    def hold(self) -> None:
        with self._lock:
            self._holders += 1
            if self._holders == 1:
                try:
                    self._open()
                except Lost as lost:
                    log.warning("%s is down: %s. Each call will try again.", self.label, lost)

    def release(self) -> None:
        if self._pid != os.getpid():
            return  # the connection is the parent's, and its thread is not in this process
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                self._closing.close()

    def call(
        self, intent: str, tool: str | None, arguments: dict[str, Any], context: AgentContext
    ) -> Outcome:
        if self._pid != os.getpid():
            reason = "its connection belongs to the parent process. Start the router after the fork"
            return self._transport_error(Lost(reason, sent=False), context)
        inbox, departure = Inbox(), Departure()
        report = inbox.put if context.is_streaming() else None
        try:
            future = self._portal.start_task_soon(
                self._answer, intent, tool, arguments, report, departure, context
            )
        except RuntimeError:
            closed = ErrorInfo(ErrorCode.CANCELLED, f"The connection to {self.label} is closed.")
            return _unanswered(closed, context, sent=False)
        try:
            if (cut := self._wait_for(future, inbox, context)) is None:
                outcome: Outcome = future.result()
                return outcome
        except CancelledError:
            cut = ErrorInfo(ErrorCode.CANCELLED, f"{self.label} was closed in mid-call.")
        finally:
            future.cancel()  # which tells the server to stop working on it
        return _unanswered(cut, context, sent=departure.call_off())

    def _wait_for(
        self, future: Future[Outcome], inbox: Inbox, context: AgentContext
    ) -> ErrorInfo | None:
        """Why the wait ended before the call did, if it did."""
        future.add_done_callback(lambda _: inbox.wake())
        context.on_cancel(inbox.cancel)
        while not future.done():
            # If it was a timeout that ran out, the router puts its own error in the place of these.
            if (left := context.time_left()) == 0:
                return ErrorInfo(
                    ErrorCode.DEADLINE_EXCEEDED, f"The deadline passed in {self.label}."
                )
            if inbox.is_cancelled and context.is_stopping():  # asked, so plugins know it was cut
                return ErrorInfo(ErrorCode.CANCELLED, f"The call to {self.label} was cancelled.")
            inbox.wait(left)
            inbox.publish_to(context.publish)
        inbox.publish_to(context.publish)
        return None

    def _open(self) -> dict[str, Tool]:
        self._session, self._pid = None, os.getpid()
        portal = start_blocking_portal(name=f"intentrouter-mcp-{self.endpoint.prefix}")
        self._portal = self._closing.enter_context(portal)
        self._closing.callback(self._portal.call, self._portal.stop, True)
        self._tasks: TaskGroup = self._portal.start_task(_hold_tasks)[1]
        return self._portal.call(self._tools)

    def _live_session(self) -> Session:
        if self._session is None or self._session.retired:
            self._session = Session(self.endpoint)
            self._tasks.start_soon(self._session.run)
        return self._session

    async def _tools(self) -> dict[str, Tool]:
        session = self._live_session()
        await session.connected()
        return session.tools

    async def _answer(
        self,
        intent: str,
        tool: str | None,
        arguments: dict[str, Any],
        report: ProgressFnT | None,
        departure: Departure,
        context: AgentContext,
    ) -> Outcome:
        try:
            return _outcome(await self._call(intent, tool, arguments, report, departure), context)
        except NoSuchTool as hint:
            message = f"{self.label} has no tool for {intent!r}.{hint}"
            return ErrorInfo(ErrorCode.CAPABILITY_NOT_FOUND, message)
        except Lost as lost:
            return self._transport_error(lost, context)
        except MCPError as error:
            if _is_unreadable(error):
                message = f"The answer to {intent!r} is no MCP message, or is too large."
                unfit = ErrorInfo(ErrorCode.INVALID_RESPONSE, message, exception=error)
                return _unanswered(unfit, context, sent=True)
            failure = ErrorInfo(TOOL_ERROR, error.message, details={"rpc_code": error.code})
            return failure if error.code in _REJECTIONS else _after_a_start(failure, context)
        except (RuntimeError, ValueError) as error:  # the SDK's text quotes the result
            message = f"The result of {intent!r} does not fit the protocol or the tool's schema."
            unfit = ErrorInfo(ErrorCode.INVALID_RESPONSE, message, exception=error)
            return _unanswered(unfit, context, sent=True)

    async def _call(
        self,
        intent: str,
        tool: str | None,
        arguments: dict[str, Any],
        report: ProgressFnT | None,
        departure: Departure,
    ) -> CallToolResult:
        # A server that has forgotten a session refuses its calls unread, so none can run twice.
        for _ in range(2):
            session = self._live_session()
            try:
                return await session.call(intent, tool, arguments, report, departure)
            except Forgotten:
                session.retire()
        raise Lost("it keeps forgetting its sessions", sent=False)

    def _transport_error(self, lost: Lost, context: AgentContext) -> ErrorInfo:
        verdict = "may have run" if lost.sent else "did not run"
        error = ErrorInfo(
            ErrorCode.TRANSPORT_ERROR,
            f"{self.label} gave no answer: {lost}. The call {verdict}.",
            retryable=lost.status != TOO_LARGE,
        )
        return _unanswered(error, context, sent=lost.sent)


def _unanswered(error: ErrorInfo, context: AgentContext, *, sent: bool) -> ErrorInfo:
    error = attrs.evolve(error, details={"sent": sent})
    return _after_a_start(error, context) if sent else error


def _after_a_start(error: ErrorInfo, context: AgentContext) -> ErrorInfo:
    """`may_have_run` ends `retryable`, so, as in the router, `transient` keeps what that said."""
    if context.capability.may_repeat:
        return error
    details = {**error.details, "transient": True} if error.retryable else error.details
    return attrs.evolve(error, may_have_run=True, details=details)


async def _hold_tasks(*, task_status: TaskStatus[TaskGroup]) -> None:
    """Sessions run here, so that one outlives the call that opened it."""
    async with anyio.create_task_group() as tasks:
        task_status.started(tasks)
        await anyio.sleep_forever()


def _is_unreadable(error: MCPError) -> bool:
    """The SDK reports an answer that it cannot read as if the server had sent an error."""
    is_its_code = error.code in (PARSE_ERROR, CONNECTION_CLOSED)
    return is_its_code and error.message.startswith(("Failed to parse", "SSE stream failed"))


def _outcome(result: CallToolResult, context: AgentContext) -> Outcome:
    text = "\n".join(block.text for block in result.content if block.type == "text")
    if result.is_error:
        details = {} if result.structured_content is None else {"data": result.structured_content}
        message = text or "The tool failed, and gave no reason."
        failure = ErrorInfo(TOOL_ERROR, message, details=details)
        if isinstance(said := (result.meta or {}).get(MAY_HAVE_RUN), bool):
            return attrs.evolve(failure, may_have_run=said)
        return _after_a_start(failure, context)  # the SDKs report an exception in this way too
    blocks = [
        one.model_dump(mode="json", by_alias=True, exclude_none=True) for one in result.content
    ]
    if result.structured_content is None:
        return AgentResponse.success({"text": text, "content": blocks})
    if attachments := [block for block in blocks if block["type"] != "text"]:
        context.add_metadata("content", attachments)
    return AgentResponse.success(result.structured_content)
