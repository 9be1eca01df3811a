"""A conversation over HTTP. It needs the extra `web`."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Annotated

import attrs
from fastapi import Body, Depends, FastAPI, Header, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from intentrouter import IntentContext, IntentEnvelope, Router, aio
from intentrouter.plugin_kit import IDEMPOTENCY_KEY

from ._contract import MAX_CHARACTERS, MESSAGE, Message
from ._pieces import Pieces

__all__ = ["create_app"]

_MAX_BODY = 16 * 1024


def create_app(
    router: Router, sign_in: Callable[..., IntentContext | Awaitable[IntentContext]]
) -> FastAPI:
    """An app with one endpoint, `POST /messages`. Its lifespan starts and closes the router.

    `sign_in` is a FastAPI dependency. It gives the person's context, with a `session_id`, or
    raises `HTTPException`.

    The body is `{"text": ...}`, of up to 1,000 characters. Each message needs an `Idempotency-Key`
    header of its own, and is not read twice under it. The answer is server-sent events:

    - `text` has the next piece that the chosen agent or the fallback publishes, or an assistant's
      model. What their other follow-ups or a durable request publish is not passed on.
    - `restart` says to drop the pieces so far, since another try has begun.
    - `reply` is the last, and has the `Reply`. Its `text` replaces the pieces.
    - `error` comes in place of `reply`, with a `code` such as `RATE_LIMITED` or `KEY_CONFLICT`.
    """
    async_router = aio.AsyncRouter(router)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with async_router:
            yield

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=_MAX_BODY)
    app.exception_handler(RequestValidationError)(_refuse_unfit)

    @app.post("/messages", response_class=EventSourceResponse)
    async def messages(
        text: Annotated[str, Body(embed=True, max_length=MAX_CHARACTERS)],
        person: Annotated[IntentContext, Depends(sign_in)],
        idempotency_key: Annotated[str, Header(pattern="^[!-~]{1,255}$")],
    ) -> AsyncIterator[ServerSentEvent]:
        headers = {IDEMPOTENCY_KEY: idempotency_key}
        envelope = IntentEnvelope.create(MESSAGE, Message(text), context=person, headers=headers)
        pieces = Pieces()
        async with AsyncExitStack() as stack:
            with pieces.sending():
                stream = await stack.enter_async_context(async_router.stream(envelope))
            async for event in stream:
                if piece := pieces.of(event):
                    if piece.replaces:
                        yield ServerSentEvent(event="restart", data={})
                    yield ServerSentEvent(event="text", data=piece.data)
        if error := stream.response.error:  # its words were not written for the person
            yield ServerSentEvent(event="error", data={"code": error.code})
        else:
            yield ServerSentEvent(event="reply", data=attrs.asdict(stream.response.unwrap()))

    return app


async def _refuse_unfit(request: Request, error: RequestValidationError) -> JSONResponse:
    """FastAPI's own handler repeats the input, and fails on input that JSON cannot hold."""
    faults = [{"loc": each["loc"], "msg": each["msg"]} for each in error.errors()]
    return JSONResponse({"detail": faults}, 422)
