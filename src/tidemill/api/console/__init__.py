"""The web console: its files and its sign-in. Everything else that it does goes through the public APIs."""

from aiohttp import web

from tidemill.api.console import pages
from tidemill.api.console.sessions import Sessions
from tidemill.api.console.sign_in import SignIn
from tidemill.auth.users import Users
from tidemill.store import Store


def add_console(app: web.Application, users: Users, store: Store) -> None:
    """Serve the console from an application, and let its sessions stand in for a login there."""
    sign_in = SignIn(users, Sessions(users, store))
    public = app.add_routes([*sign_in.routes(), *pages.routes()])
    app.middlewares.insert(0, sign_in.middleware(public))
    app.on_response_prepare.append(sign_in.harden)
