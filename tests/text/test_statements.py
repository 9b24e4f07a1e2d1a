"""Text search from SQL++ and from handlers."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from handlers import Project

from tidemill.client import ClientError

HOTELS = {
    "a": {
        "name": "Harbour Inn",
        "about": "A quiet inn by the sea",
        "stars": 3,
        "free": True,
        "opened": "2001-05-01",
    },
    "b": {
        "name": "Sea View",
        "about": "Sea, sea and more sea",
        "stars": 5,
        "free": False,
        "opened": "2015-01-01",
    },
    "c": {"name": "City Lodge", "about": "Near the station", "stars": 2, "reviews": [{"says": "very noisy"}]},
}


@pytest.fixture(scope="module")
def hotels(server):
    server.client.ensure("text-hotels")
    for key, hotel in HOTELS.items():
        server.client.put("text-hotels", key, hotel)
    return "`text-hotels`"


@pytest.mark.parametrize(
    ("subject", "query", "expected"),
    [
        ("h", "sea", "ab"),
        ("h.name", "sea", "b"),
        ("h.reviews[*].says", "noisy", "c"),
        ("h", "+about:sea -name:view stars:>2", "a"),
        ("h", {"match": "harbour quiet", "operator": "and"}, "a"),
        ("h", {"match": "statoin", "field": "about", "fuzziness": 1}, "c"),
        ("h.about", {"match_phrase": "by the sea"}, "a"),
        ("h", {"terms": ["very", "noisy"], "field": "reviews.says"}, "c"),
        ("h", {"disjuncts": [{"prefix": "lod"}, {"wildcard": "v??w"}, {"regexp": "x+"}]}, "bc"),
        ("h", {"conjuncts": [{"min": 3, "max": 5, "field": "stars"}, {"bool": True, "field": "free"}]}, "a"),
        ("h", {"start": "2010-01-01T00:00:00Z", "field": "opened"}, "b"),
        (
            "h",
            {"must": {"conjuncts": [{"match_all": None}]}, "must_not": {"disjuncts": [{"ids": ["a"]}]}},
            "bc",
        ),
        ("h", {"query": {"match": "sea"}, "size": 1}, "b"),
        ("h", {"query": {"match_all": {}}, "sort": ["-stars"], "from": 1, "size": 1}, "a"),
    ],
    ids=str,
)
def test_queries(client, hotels, subject, query, expected):
    statement = f"SELECT RAW META(h).id FROM {hotels} h WHERE SEARCH({subject}, $q) ORDER BY META(h).id"
    assert "".join(client.query(statement, q=query)) == expected


def test_scores_joins_and_negation(client, hotels):
    ranked = client.query(
        f"SELECT h.name, SEARCH_SCORE() score FROM {hotels} h "
        'WHERE SEARCH(h.about, "sea") ORDER BY score DESC'
    )
    theirs = client.call("GET", "/_p/elastic/text-hotels/_search?q=about:sea")["hits"]["hits"]
    assert ranked == [{"name": hit["_source"]["name"], "score": hit["_score"]} for hit in theirs]
    assert [row["name"] for row in ranked] == ["Sea View", "Harbour Inn"]
    assert client.query(f'SELECT RAW h.name FROM {hotels} h WHERE NOT SEARCH(h, "sea")') == ["City Lodge"]
    joined = f"""SELECT RAW [word, SEARCH_META(h.hit).id] FROM ["inn", "lodge"] word
                 JOIN {hotels} h ON SEARCH(h.name, word, {{"out": "hit"}})"""
    assert client.query(joined) == [["inn", "a"], ["lodge", "c"]]
    assert "KeyFetch" in str(client.query(f'EXPLAIN SELECT * FROM {hotels} h WHERE SEARCH(h, "sea")'))


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("SELECT SEARCH_SCORE() FROM {} h", "one SEARCH"),
        ('SELECT 1 FROM {} h WHERE SEARCH("h", "sea")', "alias of one keyspace"),
        ("SELECT 1 FROM {} h WHERE SEARCH(h, h.name)", "cannot depend"),
        ("SELECT 1 FROM {} h WHERE SEARCH(h, 5)", "string or an object"),
        ('SELECT 1 FROM {} h WHERE SEARCH(h, {{"distance": "1km"}})', "unsupported query"),
        ('CREATE INDEX i ON {} (name) WHERE SEARCH(name, "sea")', "SEARCH"),
    ],
)
def test_what_is_wrong_is_named(client, hotels, statement, named):
    with pytest.raises(ClientError, match=named):
        client.query(statement.format(hotels))


def test_a_transaction_finds_its_own_writes_and_no_phantoms(client, bucket):
    for key in "ab":
        client.put(bucket, key, {"t": "old word"})
    search, seen = f'SELECT RAW META(d).id FROM {bucket} d WHERE SEARCH(d, "word") ORDER BY META(d).id', []

    def logic(transaction):
        transaction.query(f'UPDATE {bucket} d SET t = "other" WHERE SEARCH(d, {{"ids": ["a"]}})')
        transaction.query(f'INSERT INTO {bucket} VALUES ("c", {{"fresh": "word"}})')
        seen.append(transaction.query(search))
        client.put(bucket, "d" if len(seen) == 1 else "unrelated", {"t": "word" if len(seen) == 1 else "no"})

    client.transaction(logic)
    assert seen == [["b", "c"], ["b", "c", "d"]]


def test_many_statements_search_at_once_beside_writes(client, bucket):
    client.put(bucket, "k", {"t": "word"})

    def search(number):
        client.put(bucket, "k", {"t": "word", "n": number})
        return client.query(f'SELECT RAW META(d).id FROM {bucket} d WHERE SEARCH(d.t, "word")')

    with ThreadPoolExecutor(24) as threads:
        assert list(threads.map(search, range(72))) == [["k"]] * 72


def test_a_handler_searches(client, bucket):
    project = Project(client, bucket)
    project.load("aux", HOTELS)
    project.deploy(
        f"""
        function OnUpdate(doc, meta) {{
          const {{ match, numericRange, boolean, prefix }} = couchbase.SearchQuery;
          const run = (query, options) => [...couchbase.searchQuery("{bucket}.s.aux", query, options)];
          aux.own = {{ about: "a sea of one's own, far from the others and from all else", stars: 1 }};
          const sea = match(doc.wish).field("about").fuzziness(1);
          const cheap = numericRange().max(3, true).field("stars");
          const modest = boolean().must(sea, cheap).mustNot(prefix("harb"));
          const [best] = run(sea, {{ size: 1, fields: ["name"] }});
          const keys = (query) => run(query).map((hit) => hit.id);
          dst[meta.id] = [keys(sea).sort(), keys(modest), best.fields, best.score > 0];
        }}""",
        bind={"dst": "rw", "aux": "rw"},
    )
    project.put("src/k", {"wish": "sea"})
    project.settle()
    expected = [["a", "b", "own"], ["own"], {"name": "Sea View"}, True]
    assert project.get("dst/k") == expected, project.letters()
