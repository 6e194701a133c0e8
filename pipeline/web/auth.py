"""Bearer tokens."""

import hmac

from aiohttp import web


def has_token(request: web.Request, token: str) -> bool:
    """False when no token is set."""
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    offered = given.strip().encode(errors="surrogateescape")
    return bool(token) and scheme.lower() == "bearer" and hmac.compare_digest(offered, token.encode())


def require_token(request: web.Request, token: str) -> None:
    if not has_token(request, token):
        raise web.HTTPUnauthorized(text="this needs a bearer token\n", headers={"WWW-Authenticate": "Bearer"})
