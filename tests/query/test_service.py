import json
import socket

import httpx
import psutil
import pytest
from servers import PASSWORD, USER, eventually

ENDLESS = "SELECT COUNT(*) FROM ARRAY_RANGE(0, 100000) a, ARRAY_RANGE(0, 100000) b WHERE a + b < 0"


@pytest.fixture
def http(server):
    url = f"http://127.0.0.1:{server.ports.query}"
    with httpx.Client(base_url=url, auth=(USER, PASSWORD), trust_env=False, timeout=60) as client:
        yield client


def post(http, statement=None, **fields):
    return http.post("/query/service", json={"statement": statement, **fields})


def test_the_envelope(http):
    reply = post(
        http, "SELECT 1 / 0 AS a, $x AS b, 2.0 * ? AS c", client_context_id="mine", args=[2], **{"$x": "é"}
    )
    body = reply.json()
    assert list(body) == [
        "requestID",
        "clientContextID",
        "signature",
        "results",
        "warnings",
        "status",
        "metrics",
    ]
    assert '"results":[{"a":null,"b":"é","c":4}]' in reply.text
    assert (body["status"], body["warnings"][0]["code"], body["metrics"]["resultCount"]) == (
        "success",
        5036,
        1,
    )
    assert list(post(http, "SELECT 1", metrics=False, signature=False).json()) == [
        "requestID",
        "results",
        "status",
    ]


def test_forms_and_urls(http, client, bucket):
    fields = {
        "statement": "SELECT RAW [$1, $a]",
        "args": "[1]",
        "$a": '"b"',
        "pretty": "true",
        "timeout": "1m",
    }
    assert http.post("/query/service", data=fields).json()["results"] == [[1, "b"]]
    assert client.call("GET", "/_p/query/query/service", params=fields)["results"] == [[1, "b"]]
    refused = http.get("/query/service", params={"statement": f"DELETE FROM {bucket}"})
    assert (refused.status_code, refused.json()["errors"][0]["code"]) == (403, 1000)


@pytest.mark.parametrize(
    ("fields", "status", "code"),
    [
        ({"statement": None}, 400, 1050),
        ({"colour": 1}, 400, 1065),
        ({"args": 1}, 400, 1070),
        ({"timeout": "soon"}, 400, 1040),
        ({"scan_consistency": "eventual"}, 400, 1030),
        ({"client_context_id": '"'}, 400, 1110),
        ({"query_context": "a.b.c"}, 400, 1040),
        ({"tximplicit": "perhaps"}, 400, 1070),
        ({"statement": "SELECT FROM"}, 400, 3000),
        ({"statement": None, "prepared": "unknown"}, 404, 4040),
        ({"statement": ENDLESS, "timeout": "20ms"}, 200, 1080),
    ],
)
def test_refusals(http, fields, status, code):
    reply = post(http, **{"statement": "SELECT 1"} | fields)
    assert (reply.status_code, reply.json()["errors"][0]["code"]) == (status, code)
    assert reply.json()["status"] != "success"


@pytest.mark.parametrize("fault", [{"timeout": "soon"}, {"colour": 1}, {"txid": "nonesuch"}])
def test_a_refusal_echoes_the_client_id_wherever_that_stands(http, fault):
    for fields in ({"client_context_id": "mine"} | fault, fault | {"client_context_id": "mine"}):
        body = post(http, "SELECT 1", **fields).json()
        assert (body["status"], body["clientContextID"]) == ("fatal", "mine")


def test_a_login_is_needed(http):
    reply = http.post("/query/service", json={"statement": "SELECT 1"}, auth=(USER, "wrong"))
    assert (reply.status_code, reply.json()["errors"][0]["code"]) == (401, 13014)


def test_preparing_as_the_sdks_do(http, bucket):
    statement = "PREPARE UPSERT INTO _default VALUES ($1, 1) RETURNING RAW META().id"
    first = post(
        http, statement, args=["a"], auto_execute=True, query_context=f"default:`{bucket}`.`_default`"
    ).json()
    again = post(http, prepared=first["prepared"], args=["b"]).json()
    assert (first["results"], again["results"], again["metrics"]["mutationCount"]) == (["a"], ["b"], 1)


def test_rows_are_streamed_and_an_error_may_follow_them(http):
    reply = post(
        http, "SELECT RAW CASE WHEN n < 9000 THEN n ELSE REPEAT('x', 1e9) END FROM ARRAY_RANGE(0, 9001) n"
    )
    body = reply.json()
    assert (reply.status_code, reply.headers["Transfer-Encoding"], body["status"]) == (
        200,
        "chunked",
        "fatal",
    )
    assert body["results"] == list(range(body["metrics"]["resultCount"]))
    assert len(body["results"]) >= 8000


def test_a_long_query_holds_up_no_other_and_stops_when_its_client_leaves(own_server):
    server, http = own_server, own_server.client.http
    process = psutil.Process(server.process.pid)
    request = http.build_request("POST", "/query/service", content=json.dumps({"statement": ENDLESS}))
    headers = next(http.auth.auth_flow(request)).headers
    with socket.create_connection(("127.0.0.1", server.ports.query)) as connection:
        lines = [
            "POST /query/service HTTP/1.1",
            *map(": ".join, headers.items()),
            "",
            request.content.decode(),
        ]
        connection.sendall("\r\n".join(lines).encode())
        eventually(lambda: process.cpu_percent(0.1) > 15)
        assert http.post("/_p/query/query/service", json={"statement": "SELECT RAW 1"}).json()["results"] == [
            1
        ]
    eventually(lambda: process.cpu_percent(0.3) < 4)


def test_definitions_outlive_a_restart(own_server):
    def run(statement):
        return own_server.client.call("POST", "/_p/query/query/service", json={"statement": statement})[
            "results"
        ]

    own_server.client.ensure("b")
    run("INSERT INTO b VALUES ('k', {'n': 2})")
    run("CREATE INDEX by_n ON b(n)")
    run("CREATE FUNCTION twice(n) { 2 * n }")
    run("PREPARE doubled FROM SELECT RAW twice(n) FROM b WHERE n = 2")
    own_server.kill()
    own_server.start()
    assert run("EXECUTE doubled") == [4]
    assert "by_n" in json.dumps(run("EXPLAIN SELECT 1 FROM b WHERE n = 2"))
