import base64
import gzip
import threading

import pytest
from servers import eventually

from tidemill.client import ClientError


def run(project, body, url, **binding):
    """The value of some statements, which use the URL binding `api`."""
    code = f"""function OnUpdate() {{
                 try {{ dst.result = attempt(); }} catch (e) {{ dst.result = `${{e}}`; }}
               }}
               function attempt() {{ {body} }}"""
    project.deploy(code, curl=[{"value": "api", "hostname": url, **binding}])
    project.put("src/k", {})
    project.settle()
    return project.get("dst/result")


def test_bodies_are_encoded_and_decoded_by_their_types(project, endpoint):
    echo = endpoint(
        lambda r: (
            200,
            {"Content-Type": r.headers["Content-Type"], "Content-Encoding": "gzip"},
            gzip.compress(r.body),
        )
    )
    result = run(
        project,
        """const send = (body, encoding) => curl("POST", api, {body, encoding}).body;
           let refused;
           try { send({}, "TEXT"); } catch (e) { refused = e instanceof CurlError; }
           return [send("é"), send({a: [1]}), send({a: "b &c"}, "FORM"), send("[1]", "JSON"),
                   [...new Uint8Array(send(new Uint8Array([0, 255]).buffer))], refused];""",
        echo.url,
    )
    assert result == ["é", {"a": [1]}, {"a": "b &c"}, [1], [0, 255], True]


def test_a_path_stays_below_the_bound_address(project, endpoint):
    api = endpoint()
    paths = '["/../../a", "%2e%2e/b", "/x/..%2fc", "@evil/d", "/e f?g=1"]'
    run(project, f"for (const path of {paths}) curl('GET', api, {{path}}); return 1;", api.url + "/v1")
    assert [request.path for request in api.received] == [
        "/v1/a",
        "/v1/b",
        "/v1",
        "/v1/@evil/d",
        "/v1/e%20f?g=1",
    ]


def test_a_header_cannot_be_split(project, endpoint):
    api = endpoint()
    assert "control character" in run(
        project, r"return curl('GET', api, {headers: {A: 'b\r\nC: d'}});", api.url
    )
    assert api.received == []


@pytest.mark.parametrize(
    ("binding", "header"),
    [
        (
            {"auth_type": "basic", "username": "u", "password": "s3cret"},
            "Basic " + base64.b64encode(b"u:s3cret").decode(),
        ),
        ({"auth_type": "bearer", "bearer_key": "s3cret"}, "Bearer s3cret"),
    ],
)
def test_credentials_stay_with_the_bound_origin_and_out_of_exports(project, endpoint, binding, header):
    other = endpoint()
    moves = {"/a": "/b", "/b": other.url + "/c"}
    api = endpoint(lambda r: (307, {"Location": moves[r.path], "Set-Cookie": "id=1"}, b""))
    call = "return curl('GET', api, {path: '/a', headers: {'X-Api-Key': 'mine'}}).status;"
    assert run(project, call, api.url, allow_cookies=True, **binding) == 200
    assert [request.headers["Authorization"] for request in api.received] == [header, header]
    assert api.received[1].headers["Cookie"] == "id=1"
    assert not {"Authorization", "Cookie", "X-Api-Key"} & set(other.received[0].headers)

    exported = project.call("GET")
    assert "s3cret" not in str(exported)
    project.call("PUT", json=exported | {"appcode": exported["appcode"] + " "})
    project.put("src/again", {})
    project.settle()
    assert api.received[-1].headers["Authorization"] == header

    exported["depcfg"]["curl"][0]["hostname"] = other.url
    with pytest.raises(ClientError, match="secret"):
        project.call("PUT", json=exported)


def test_digest_authentication(project, endpoint):
    challenge = {"WWW-Authenticate": 'Digest realm="r", nonce="n", qop="auth"'}
    api = endpoint(
        lambda r: (
            (200, {}, {}) if 'username="u"' in r.headers.get("Authorization", "") else (401, challenge, b"")
        )
    )
    assert (
        run(
            project,
            "return curl('GET', api).status;",
            api.url,
            auth_type="digest",
            username="u",
            password="p",
        )
        == 200
    )


def test_a_slow_endpoint_times_out(project, endpoint):
    over = threading.Event()
    api = endpoint(lambda request: (200, {}, over.wait(30)))
    assert "Timeout" in run(project, "return curl('GET', api, {timeout: 0.05});", api.url)
    over.set()


def test_a_conflict_reuses_the_response_and_a_replay_reuses_the_key(project, endpoint):
    def answer(request):
        project.put("aux/rate", 2)
        return 200, {}, len(api.received)

    api = endpoint(answer)
    project.put("aux/rate", 1)
    code = """function OnUpdate(doc, meta) {
                dst[meta.id] = [aux.rate, curl("POST", api).body];
                if (aux.fail) throw 1;
              }"""
    project.deploy(code, bind={"aux": "r", "dst": "rw"}, curl=[{"value": "api", "hostname": api.url}])
    project.put("src/a", {})
    project.expect("dst/a", [2, 1])

    project.put("aux/fail", True)
    project.put("src/b", {})
    eventually(lambda: list(project.letters()), ["b"])
    project.delete("aux/fail")
    project.call("POST", "/dead-letters/replay")
    project.expect("dst/b", [2, 3])
    first, second, third = (request.headers["Idempotency-Key"] for request in api.received)
    assert first != second == third


def test_workers_make_their_requests_side_by_side(project, endpoint):
    together = threading.Barrier(3)

    api = endpoint(lambda request: (200, {}, together.wait(30)))
    code = "function OnUpdate(doc, meta) { dst[meta.id] = curl('GET', api).status; }"
    project.deploy(code, curl=[{"value": "api", "hostname": api.url}], worker_count=3)
    for number, key in enumerate("abc", 1):
        project.put(f"src/{key}", {})
        eventually(lambda: len(api.received), number)
    project.settle()
    assert [project.get(f"dst/{key}") for key in "abc"] == [200] * 3


def test_large_and_many_headers_and_odd_charsets_are_accepted(project, endpoint):
    charsets = {"/unknown": "no-such-set", "/codec": "base64", "/latin": "ISO-8859-1"}

    def answer(request):
        headers = {"Long": "x" * 90_000, "Content-Type": f"text/plain; charset={charsets[request.path]}"}
        body = "é".encode("latin-1" if request.path == "/latin" else "utf-8")
        return 200, headers | {f"H{number}": number for number in range(900)}, body

    code = f"""return {list(charsets)}.map((path) => curl("GET", api, {{path}}))
                 .map(({{headers, body}}) => [headers.Long.trim().length, headers.H899.trim(), body]);"""
    assert run(project, code, endpoint(answer).url) == [[90_000, "899", "é"]] * 3
