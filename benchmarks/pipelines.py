"""The CPU time of a pipeline in the style of Elastic's integrations, in this process and without a store.

Like those it parses a line, has many guarded renames and appends, looks values up in `params`, and ends
with a script that walks the whole document. It is not one of them.
"""

import argparse
import cProfile
import random
import time

from harness import show

from tidemill.pipelines import Document, Environment, compile_pipeline
from tidemill.values.json import dumps, loads

CATEGORIZE = """
def known = params.get(ctx.event.action);
if (known == null) { return; }
known.forEach((name, value) -> ctx.event[name] = value);
"""
FIRST_PUBLIC_ADDRESS = """
boolean isInternal(String address) {
  String[] parts = address.splitOnToken('.');
  int first = Integer.parseInt(parts[0]);
  int second = Integer.parseInt(parts[1]);
  return first == 10 || first == 127 || (first == 172 && second >= 16 && second < 32);
}
for (int i = 0; i < ctx.network.forwarded.size(); i++) {
  if (!isInternal(ctx.network.forwarded[i])) { ctx.source.ip = ctx.network.forwarded[i]; break; }
}
"""
PRUNE = """
boolean isEmpty(Object value) {
  if (value == null || value == '') { return true; }
  if (value instanceof Map) {
    ((Map) value).values().removeIf(member -> isEmpty(member));
    return ((Map) value).size() == 0;
  }
  if (value instanceof List) {
    ((List) value).removeIf(item -> isEmpty(item));
    return ((List) value).length == 0;
  }
  return false;
}
isEmpty(ctx);
"""
ACTIONS = {
    action: {"category": ["network", "web"], "type": [action, "connection"], "kind": "event"}
    for action in ("allowed", "denied", "reset")
}
RENAMES = {
    "act": "event.action",
    "user": "user.name",
    "host": "host.name",
    "via": "network.forwarded",
    "dst": "destination.ip",
    "dport": "destination.port",
    "status": "http.response.status_code",
    "bytes": "http.response.bytes",
    "method": "http.request.method",
    "path": "url.path",
    "ms": "event.duration",
    **{f"rare{n}": f"vendor.detail.rare{n}" for n in range(15)},
}
PROCESSORS = [
    {"set": {"field": "ecs.version", "value": "8.11.0"}},
    {"rename": {"field": "message", "target_field": "event.original", "if": "ctx.event?.original == null"}},
    {"json": {"field": "event.original", "target_field": "json"}},
    {
        "date": {
            "field": "json.time",
            "formats": ["ISO8601"],
            "if": "ctx.json?.time != null && ctx.json.time != ''",
        }
    },
    *(
        {"rename": {"field": f"json.{a}", "target_field": b, "ignore_missing": True}}
        for a, b in RENAMES.items()
    ),
    {"convert": {"field": "destination.port", "type": "long", "if": "ctx.destination?.port != ''"}},
    {"set": {"field": "source.address", "value": ""}},
    {"script": {"source": FIRST_PUBLIC_ADDRESS, "if": "ctx.network?.forwarded instanceof List"}},
    {"script": {"source": CATEGORIZE, "params": ACTIONS, "if": "ctx.event?.action != null"}},
    {"script": {"source": "ctx.event.duration *= 1000000L", "if": "ctx.event?.duration != null"}},
    *(
        {"set": {"field": "event.outcome", "value": outcome, "if": f"ctx.http?.response?.status_code {test}"}}
        for outcome, test in (("success", "< 400"), ("failure", ">= 400"), ("unknown", "== 0"))
    ),
    *(
        {
            "set": {
                "field": "event.code",
                "value": n,
                "if": f"['a{n}', 'b{n}', 'c{n}'].contains(ctx.event?.action)",
            }
        }
        for n in range(6)
    ),
    *({"remove": {"field": f"x{n}", "if": f"ctx.vendor?.detail?.rare{n} != null"}} for n in range(15)),
    *(
        {
            "append": {
                "field": f"related.{kind}",
                "value": "{{{" + field + "}}}",
                "allow_duplicates": False,
                "if": test,
            }
        }
        for kind, field in (
            ("ip", "source.ip"),
            ("ip", "destination.ip"),
            ("user", "user.name"),
            ("hosts", "host.name"),
        )
        for test in [f"ctx.{field.replace('.', '?.')} != null"]
    ),
    {"remove": {"field": "event.original", "if": "ctx.tags == null || !ctx.tags.contains('keep_original')"}},
    {"script": {"source": PRUNE}},
]


def event(choose):
    fields = {
        "time": f"2024-03-01T{choose.randrange(24):02}:{choose.randrange(60):02}:00.123Z",
        "act": choose.choice(list(ACTIONS)),
        "user": choose.choice(["", "ann", "bob"]),
        "host": f"web-{choose.randrange(9)}",
        "via": [f"10.0.0.{choose.randrange(256)}", f"203.0.113.{choose.randrange(256)}"],
        "dst": "192.0.2.1",
        "dport": "443",
        "status": choose.choice([200, 200, 404]),
        "bytes": choose.randrange(10**5),
        "method": "GET",
        "path": "/index.html",
        "ms": choose.randrange(900),
        "extra": {"note": None, "labels": [], "region": "eu"},
    }
    agent = {"name": "edge-1", "type": "filebeat", "version": "9.1.0"}
    return dumps({"message": dumps(fields).decode(), "tags": ["forwarded"], "agent": agent})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=50_000)
    parser.add_argument("--profile", action="store_true")
    options = parser.parse_args()
    choose = random.Random(1)
    bodies = [event(choose) for _ in range(options.size)]
    pipeline = compile_pipeline({"processors": PROCESSORS}, Environment(), "integration")

    def run():
        for body in bodies:
            pipeline.run(document := Document(loads(body), {"_index": "logs", "_id": None}))
            assert b'"ip":"203.0.113.' in dumps(document.source)

    if options.profile:
        return cProfile.runctx("run()", {}, {"run": run}, sort="tottime")
    started = time.process_time()
    run()
    micros = (time.process_time() - started) / options.size * 1e6
    return show(
        "A pipeline like an integration's",
        ["Processors", "CPU µs a document"],
        [[len(PROCESSORS), f"{micros:.1f}"]],
    )


if __name__ == "__main__":
    main()
