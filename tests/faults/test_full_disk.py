import sys

import postgres
import pytest
from faults.rigged import RiggedServer
from faults.workload import Workload
from servers import eventually

from tidemill.client import ClientError

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or postgres.EVERYWHERE, reason="It limits the files of a running server"
)


def writes_all_go(workload, figure):
    before = [getattr(writer, figure) for writer in workload.writers]
    eventually(
        lambda: all(getattr(w, figure) > n + 10 for w, n in zip(workload.writers, before, strict=True))
    )


@pytest.mark.parametrize("killed_while_full", [False, True])
def test_a_full_disk_refuses_writes_and_all_goes_on_when_there_is_room(tmp_path, killed_while_full):
    with RiggedServer(tmp_path) as server, Workload(server, 3) as workload:
        workload.project.put("aux/early", "kept")
        writes_all_go(workload, "acknowledged")
        server.limit_files(
            100_000
        )  # below the end of the write-ahead log, and above that of the server's log
        writes_all_go(workload, "refused")
        with pytest.raises(ClientError, match="The write was not stored") as refusal:
            workload.project.put("aux/late", "lost")
        assert refusal.value.status == 503
        assert workload.project.get("aux/early") == "kept"
        assert workload.project.query("SELECT RAW aux FROM aux") == ["kept"]
        if killed_while_full:
            server.kill()
            server.start()
        else:
            server.limit_files()
        writes_all_go(workload, "acknowledged")
        workload.audit()
        assert workload.project.get("aux/late") is None
    server.assert_unharmed()
