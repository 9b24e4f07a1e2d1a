"""Sessions that run out or move between nodes, and nodes that fall silent."""

from datetime import timedelta
from types import SimpleNamespace

import psycopg
from playwright.sync_api import expect
from servers import ServerProcess

from tidemill.testing.throwaway import ThrowawayServer

# The others remove a silent node within a second, which this holds off until the screen has been read.
KEEP_NODES = """
CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER keep BEFORE DELETE ON tidemill.nodes FOR EACH ROW EXECUTE FUNCTION keep();
"""


def test_a_session_runs_out_and_the_work_is_still_there(open_console):
    with ThrowawayServer() as server:
        console = open_console(SimpleNamespace(url=f"http://127.0.0.1:{server.ports.management}"))
        console.sign_in(password=server.password, at="/ui/query")
        console.fill({"Statement": "SELECT RAW 6 * 7"})
        server.advance(timedelta(hours=12, minutes=1))
        with console.refusal(401):
            console.click("Run")
            expect(console.dialog).to_contain_text("Your session has ended")
        console.submit("Sign In", {"Password": server.password})
        console.click("Run")
        expect(console.cells()).to_have_text(["42"])


def test_a_session_outlives_its_node_which_shows_as_silent_and_then_goes(
    open_console, tmp_path, postgres_url
):
    one, other = (ServerProcess(tmp_path / name, env={"TIDEMILL_STORE": postgres_url}) for name in "ab")
    with one, other, psycopg.connect(postgres_url, autocommit=True) as database:
        console = open_console(one).sign_in(at="/ui/nodes")
        expect(console.main).to_contain_text("2 of 2")

        def balance(route):
            headers = route.request.all_headers() | {"host": one.url.removeprefix("http://")}
            route.fulfill(
                response=route.fetch(url=route.request.url.replace(one.url, other.url), headers=headers)
            )

        console.page.route("**/tidemill/nodes", balance)
        expect(console.row("this node")).to_contain_text(f":{other.ports.management}")
        database.execute(KEEP_NODES)
        one.kill()
        database.execute(
            "UPDATE tidemill.nodes SET seen = '2000-01-01' WHERE port = %s", [one.ports.management]
        )
        expect(console.row("silent")).to_contain_text(f":{one.ports.management}")
        expect(console.main).to_contain_text("1 of 2")

        database.execute("DROP FUNCTION keep CASCADE")
        expect(console.main).to_contain_text("1 of 1")
        partitions = other.client.call("GET", "/tidemill/nodes")["partitions"]
        expect(console.main).to_contain_text(f"{partitions} of {partitions}")
        console.page.unroute_all(behavior="ignoreErrors")
        console.page.goto("about:blank")
