"""The desk over HTTP: who is who. The conversation brings the endpoint."""

from collections.abc import Mapping

from fastapi import FastAPI, HTTPException, Request

from intentrouter import IntentContext, Router
from intentrouter.plugin_kit import HttpAccess
from intentrouter_chat import web


def create_app(router: Router, tenants: Mapping[str, HttpAccess], session: str) -> FastAPI:
    async def sign_in(request: Request) -> IntentContext:
        """The tenant comes from the token, and from nothing that a client could choose."""
        for tenant, access in tenants.items():
            refusal = access.refusal(request.client and request.client.host, request.headers)
            if refusal is None:
                return IntentContext(tenant_id=tenant, session_id=session)
        assert refusal is not None
        raise HTTPException(refusal.status, refusal.reason, dict(refusal.headers))

    return web.create_app(router, sign_in)
