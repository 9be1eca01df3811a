"""The desk over HTTP: one endpoint, which answers with server-sent events."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Annotated

import attrs
from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from intentrouter import IntentContext, IntentEnvelope, Router, aio
from intentrouter.plugin_kit import HttpAccess
from intentrouter_chat import MESSAGE, Message


def create_app(router: Router, tenants: Mapping[str, HttpAccess], session: str) -> FastAPI:
    desk = aio.AsyncRouter(router)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with desk:
            yield

    async def signed_in(request: Request) -> IntentContext:
        """The tenant comes from the token, and from nothing that a client could choose."""
        for tenant, access in tenants.items():
            refusal = access.refusal(request.client and request.client.host, request.headers)
            if refusal is None:
                return IntentContext(tenant_id=tenant, session_id=session)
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
        text: Annotated[str, Body(embed=True, max_length=1000)],
        customer: Annotated[IntentContext, Depends(signed_in)],
        idempotency_key: Annotated[str, Header(pattern="^[!-~]{1,255}$")],
    ) -> AsyncIterator[ServerSentEvent]:
        headers = {"Idempotency-Key": idempotency_key}
        envelope = IntentEnvelope.create(MESSAGE, Message(text), context=customer, headers=headers)
        async with desk.stream(envelope) as stream:
            async for event in stream:
                if event.replaces:  # a retry, or the next model
                    yield ServerSentEvent(event="restart", data={})
                yield ServerSentEvent(event="text", data=event.data)
        if error := stream.response.error:  # its words are for the log, and not for a customer
            yield ServerSentEvent(event="error", data={"code": error.code})
        else:
            yield ServerSentEvent(event="reply", data=attrs.asdict(stream.response.unwrap()))

    return app
