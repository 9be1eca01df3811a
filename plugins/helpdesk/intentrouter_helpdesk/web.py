"""The desk over HTTP: one endpoint, which answers with server-sent events."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, Header, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from intentrouter import Router, aio
from intentrouter.plugin_kit import HttpAccess

from .messages import Message, envelope_for, reply_from


def create_app(router: Router, tenants: Mapping[str, HttpAccess]) -> FastAPI:
    desk = aio.AsyncRouter(router)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with desk:
            yield

    async def signed_in(request: Request) -> str:
        """The tenant comes from the token, and from nothing that a client could choose."""
        for tenant, access in tenants.items():
            refusal = access.refusal(request.client and request.client.host, request.headers)
            if refusal is None:
                return tenant
        assert refusal is not None
        raise HTTPException(refusal.status, refusal.reason, dict(refusal.headers))

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=16 * 1024)

    @app.exception_handler(RequestValidationError)
    async def unfit(request: Request, error: RequestValidationError) -> JSONResponse:
        """FastAPI's own handler repeats the input, and fails on input that JSON cannot hold."""
        faults = [{"loc": each["loc"], "msg": each["msg"]} for each in error.errors()]
        return JSONResponse({"detail": faults}, 422)

    @app.post("/messages", response_class=EventSourceResponse)
    async def messages(
        message: Message,
        tenant: Annotated[str, Depends(signed_in)],
        idempotency_key: Annotated[str, Header(pattern="^[!-~]{1,255}$")],
    ) -> AsyncIterator[ServerSentEvent]:
        writer = None
        async with desk.stream(envelope_for(message, tenant=tenant, key=idempotency_key)) as stream:
            async for event in stream:
                if writer not in (None, event.attempt):  # a retry, or the next provider
                    yield ServerSentEvent(event="restart", data={})
                writer = event.attempt
                yield ServerSentEvent(event="text", data=event.data)
        yield ServerSentEvent(event="reply", data=reply_from(stream.response))

    return app
