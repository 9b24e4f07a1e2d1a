import asyncio

from servers import PASSWORD, USER

from tidemill.api.ports import free_port_offset
from tidemill.client import QUERY_SERVICE, Client
from tidemill.server import Options, serve
from tidemill.store import Registry


async def test_a_statement_that_format_1_names_by_its_user_stays_that_users(tmp_path):
    options = Options(tmp_path, port_offset=free_port_offset(), password=PASSWORD)
    async with serve(options) as server:
        stored = await Registry.open(server.database.store, "query_prepared", dict)
        statement = {"user": USER, "name": "old", "text": "SELECT RAW 7", "context": None, "created": 1.0}
        await stored.put(f'["{USER}","old"]', statement)
    async with serve(options) as server:
        client = Client(f"http://127.0.0.1:{server.ports.management}", USER, PASSWORD)
        reply = await asyncio.to_thread(client.call, "POST", QUERY_SERVICE, json={"prepared": "old"})
        client.close()
    assert reply["results"] == [7]
