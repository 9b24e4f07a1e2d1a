"""The parsers to fuzz: how each is called, how it may refuse, and valid inputs to start from."""

import struct
from collections.abc import Callable
from typing import NamedTuple

from kv.wire import packet

from tidemill.api.kv import specs
from tidemill.api.kv.packets import Decoder, Malformed, preserves_expiry, split_leb128
from tidemill.documents import subdoc
from tidemill.documents.errors import DocumentError
from tidemill.functions.inline import rewrite
from tidemill.painless.errors import ElasticError
from tidemill.painless.script import Script
from tidemill.pipelines import Document, Environment, compile_pipeline
from tidemill.query.embedding import summarize
from tidemill.query.errors import QueryError
from tidemill.store import JSON
from tidemill.store import Document as Stored
from tidemill.values.json import loads
from tidemill.workers import ScriptError

BODY = b"""{"a": {"b": [1, "two", {"c": null}], "d.e": 2.5}, "n": 7, "l": [3, 1, 2],
            "s": "GET /x?y=1 200", "w": "a / 1"}"""


class Target(NamedTuple):
    call: Callable[[str], object]
    refusals: tuple[type[Exception], ...]
    samples: list[str]


STATEMENTS = [
    "SELECT DISTINCT d.a.b[0] AS x, COUNT(*) FILTER (WHERE n > 1), d.* FROM c AS d USE KEYS ['k', \"j\"] "
    "LET y = -n * 2.5e1 WHERE s LIKE 'G%' AND n NOT BETWEEN 1 AND $p GROUP BY d HAVING TRUE ORDER BY x DESC",
    "WITH RECURSIVE w AS (SELECT 1 AS n UNION SELECT n + 1 AS n FROM w WHERE n < 3) SELECT RAW w FROM w",
    "SELECT ARRAY v || 'x' FOR i : v IN l[0:2] WHEN v IS NOT NULL END, {'k': [n, MISSING], s} FROM `c` --",
    "SELECT CASE WHEN ANY v WITHIN a SATISFIES v = 1 END THEN a.`d.e` ELSE (SELECT RAW 1)[0] END FROM c",
    "SELECT SUM(u) OVER (PARTITION BY x.n ORDER BY u ROWS BETWEEN 1 PRECEDING AND CURRENT ROW) /* note */ "
    "FROM c x LEFT JOIN c y ON x.n = y.n UNNEST x.l u LIMIT 5 OFFSET 1",
    "(SELECT n, META().id FROM c) EXCEPT ALL (SELECT 1, LOWER(s) FROM c WHERE n IN [1, 2]) ORDER BY 1",
    "UPDATE c SET a.b[0] = 1, v.c = 2 FOR v IN a.b END UNSET z WHERE EXISTS l RETURNING *",
    "MERGE INTO c t USING [{'k': 'm'}] s ON KEY s.k WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT s",
    'UPSERT INTO c (KEY, VALUE, OPTIONS) VALUES ("j", {"n": [1, "\\u00e9\\ud83d"]}, {"expiration": 9})',
    "EXPLAIN DELETE FROM c d WHERE OBJECT k : 1 FOR k IN ['x'] END = d.a OR d.a.b[*].c IS VALUED",
    "CREATE INDEX i IF NOT EXISTS ON c(n DESC, DISTINCT ARRAY v FOR v IN l END) WHERE n > 0",
]
HANDLERS = [
    "function OnUpdate(doc, meta) {\n  const id = meta.id; // select one\n"
    "  const rows = SELECT a, `b` FROM c /* all */ WHERE k = $id AND s = ';';\n"
    "  for (const row of rows) log(`${row.a / 2} of ${/[/;]\\//.test(id)}`);\n}",
    'function OnDelete(meta) { if (x) DELETE FROM b.s.c USE KEYS "k"; delete m[meta.id]; a++ / 2; }',
    "function f(select) { var r = (SELECT 1) UNION (SELECT 2); with `w` as (1) select w -- c\n; }",
]
SCRIPTS = [
    "int f(int x) { return x < 2 ? x : f(x - 1); } ctx.n = f(ctx.n) + 0x1FL * 2.5f; // end",
    "for (def v : ctx.l) { if (v % 2 == 0) continue; else ctx['t'] = (long) v << 2; } /* note */",
    "ctx.m = ['k': [1, 2], 'e': [:]]; ctx.l.sort((x, y) -> x - y); ctx.z = ctx.a?.b[-1]?.c ?: \"no\\n\";",
    "try { throw new IllegalArgumentException('x'); } catch (Exception e) { ctx.e = e.getMessage(); }",
    "def m = /(\\w+) (?<p>[^ ]*)/i.matcher(ctx.s); if (m.find() && ctx.s =~ /G/) ctx.g = m.group(1);",
    "int[] a = new int[3]; int i = 0; do { a[i] += i++; } while (i < 3); ctx.b = a instanceof List;",
    "ctx.j = ctx.l.stream().map(String::valueOf).collect(Collectors.joining(',')).substring(1) + Math.PI;",
]
PATHS = ["a.b[2].c", "a.`d.e`", "a.b[-1].x", "`x``y`.z", "_source.a.b.0", "_ingest.timestamp", "n"]
TEMPLATES = [
    "{{a.b.1}} and {{{s}}} {{& n }}{{! note }}",
    "{{#l}}{{.}},{{^z}}{{n}}{{/z}}{{/l}}",
    "{{#toJson}}a{{/toJson}}{{#join delimiter='-'}}l{{/join delimiter='-'}}{{#url}}{{s}}{{/url}}",
]
GROKS = [
    "%{WORD:verb} %{URIPATHPARAM:[url][path]} %{INT:code:int}",
    r"(?<v>\p{Alpha}+)\s(?:[^a-z&&\d]|.){1,3}?",
]
DISSECTS = ["%{verb} %{+verb/2->} %{?skipped}", "%{*k} %{&k} %{}"]
DATES = ["yyyy-MM-dd'T'HH:mm:ss[.SSS]XXX", "EEE, d MMM uu h a z"]
PACKETS = [
    packet(0xD1, b"\x08k", struct.pack(">BBHI", 0xC8, 1, 3, 2) + b"a.x[]", bytes(5), frames=b"\x11\x01\x50"),
    packet(0xD1, b"\x88\x01k", struct.pack(">BBHI", 0xCF, 4, 1, 1) + b"n1", b"\x01") * 2,
]


def inline(source):
    assert rewrite(source).source.count("\n") == source.count("\n"), "Lines have moved"


def painless(source):
    Script(source).update(loads(BODY), {})


def packets(text):
    decoder = Decoder()
    decoder.feed(text.encode("latin-1", "replace"))
    while decoder.ready:
        for request in decoder.take():
            preserves_expiry(request.frames)
            split_leb128(request.key)
            specs.mutate_in(request, "k", 0)[0].apply(_stored(), _stored())


def subdocument_path(path):
    subdoc.look_up(_stored(), [subdoc.Lookup("get", path, False)])
    changed = subdoc.mutate("k", _stored(), [subdoc.Change("upsert", path, b"1234", False, True)]).document
    assert subdoc.look_up(changed, [subdoc.Lookup("get", path, False)]) == [b"1234"]


def _stored():
    return Stored("k", 1, 1, 1, 0, 0, JSON, 0, b"", BODY)


def _processor(definition, samples):
    def call(text):
        pipeline = compile_pipeline({"processors": [definition(text)]}, Environment(), "fuzzed")
        pipeline.run(Document(loads(BODY), {"_index": "i", "_id": "1"}))

    return Target(call, (ElasticError,), samples)


TARGETS = {
    "sqlpp": Target(summarize, (QueryError,), STATEMENTS),
    "inline": Target(inline, (ScriptError,), HANDLERS),
    "painless": Target(painless, (ElasticError,), SCRIPTS),
    "packets": Target(
        packets, (Malformed, DocumentError, UnicodeError), [raw.decode("latin-1") for raw in PACKETS]
    ),
    "subdocument-paths": Target(subdocument_path, (DocumentError,), PATHS),
    "field-paths": _processor(lambda text: {"set": {"field": text, "value": 1}}, PATHS),
    "templates": _processor(lambda text: {"set": {"field": "t", "value": text}}, TEMPLATES),
    "grok": _processor(lambda text: {"grok": {"field": "w", "patterns": [text]}}, GROKS),
    "dissect": _processor(lambda text: {"dissect": {"field": "s", "pattern": text}}, DISSECTS),
    "date-patterns": _processor(
        lambda text: {"date": {"field": "n", "formats": ["UNIX", text], "output_format": text}}, DATES
    ),
}

# A head, a piece to repeat and a tail that tempt a parser to read the same text again and again.
STRETCHES = {
    "inline": [
        ("", "select ", ""),
        ("", "select ", ";"),
        ("", "(", "select x y z;"),
        ("", "with `", ""),
        ("select '", "/* ", "';"),
        ("select ` `", "--\r/* ", ";"),
        ("", "{a: from }\n", ";"),
    ],
    "painless": [("", "/* ", ""), ("", "x = /\\", "")],
    "grok": [("", r"\p{Alpha}", "")],
    "dissect": [("%{a}", " %{", ""), ("%{a}", " %{", "}")],
    "templates": [("", "{{{a}}", ""), ("{{", " ", "")],
}
