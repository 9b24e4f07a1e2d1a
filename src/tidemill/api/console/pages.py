"""The console's one page, which every screen's address answers with, and the files that it loads."""

import secrets
from pathlib import Path

from aiohttp import web

STATIC = Path(__file__).with_name("static")  # made from console/ when the package is built

# The code editor writes style elements of its own, so the page hands it a nonce. Scripts get none.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-{nonce}'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
_HEADERS = {
    "Cache-Control": "no-cache",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Tidemill</title>
<link rel="icon" href="/ui/static/icon.svg">
<link rel="stylesheet" href="/ui/static/main.css" nonce="{nonce}">
<script type="module" src="/ui/static/main.js"></script>
<body><noscript>The Tidemill console needs JavaScript.</noscript></body>
</html>
"""


def routes() -> list[web.RouteDef]:
    screens = ("/", "/ui", "/ui/{screen:.*}")  # the SDKs ping `/`, and take a redirect for a failure
    return [web.get(r"/ui/static/{name:\w+\.\w+}", _file), *(web.get(path, _page) for path in screens)]


async def _page(request: web.Request) -> web.Response:
    nonce = secrets.token_urlsafe(16)
    headers = _HEADERS | {"Content-Security-Policy": _POLICY.format(nonce=nonce)}
    return web.Response(text=_PAGE.format(nonce=nonce), content_type="text/html", headers=headers)


async def _file(request: web.Request) -> web.FileResponse:
    return web.FileResponse(STATIC / request.match_info["name"], headers=_HEADERS)
