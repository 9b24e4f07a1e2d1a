"""The text index is current for every search, and comes back from whatever happens to it."""

import operator
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from elasticsearch import BadRequestError, NotFoundError, helpers
from servers import ServerProcess, eventually

from tidemill.search.queries.fields import Field
from tidemill.text import analysis


def keys(es, index, query=None, **options):
    return sorted(
        hit["_id"] for hit in es.search(index=index, query=query, size=1000, **options)["hits"]["hits"]
    )


def test_every_write_is_seen_by_the_next_search(es, client, bucket):
    chance, stored = random.Random(3), {}
    for _ in range(40):
        key, word = f"k{chance.randrange(6)}", chance.choice(["red", "blue"])
        if key in stored and chance.random() < 0.3:
            client.delete(bucket, key)
            del stored[key]
        else:
            client.put(bucket, key, {"says": f"the {word} one"})
            stored[key] = word
        assert keys(es, bucket, {"match": {"says": word}}) == sorted(k for k in stored if stored[k] == word)


def test_a_phrase_in_an_index_whose_documents_are_all_deleted(es, name):
    es.index(index=name, id="1", document={"t": "disk is full"})
    phrases = [{"match_phrase": {"t": {"query": "disk is full", "slop": slop}}} for slop in (0, 2)]
    assert [keys(es, name, phrase) for phrase in phrases] == [["1"], ["1"]]
    es.delete(index=name, id="1")
    assert [keys(es, name, phrase) for phrase in phrases] == [[], []]


def test_slop_keeps_the_score_of_a_phrase_whose_first_word_is_in_every_document(es, client, bucket):
    client.query(
        f'INSERT INTO {bucket} (KEY TO_STRING(n), VALUE {{"t": t}}) '
        'SELECT n, CASE WHEN n = 0 THEN "get lost page" ELSE "get home" END t FROM ARRAY_RANGE(0, 5000) n'
    )
    exact, near = (
        es.search(index=bucket, q=f't:"get lost page"{slop}')["hits"]["max_score"] for slop in ("", "~2")
    )
    assert near == pytest.approx(exact, rel=1e-5)


def test_a_phrase_of_common_words_is_found_in_both_halves_of_a_large_index(es, client, bucket):
    size = 70_000
    client.query(
        f'INSERT INTO {bucket} (KEY TO_STRING(n), VALUE {{"t": t, "rank": rank}}) '
        'SELECT n, CASE WHEN n % 9000 = 0 THEN REPEAT("to be ", 2 + n / 9000) '
        'WHEN n % 3 = 0 THEN "to be or" ELSE "be or to" END t, '
        f"CASE WHEN n % 15000 = 3 THEN n END rank FROM ARRAY_RANGE(0, {size}) n"
    )

    def found(**options):
        hits = es.search(index=bucket, q='t:"to be"', track_total_hits=True, **options)["hits"]
        assert hits["total"]["value"] == len(range(0, size, 3))
        return [int(hit["_id"]) for hit in hits["hits"]]

    assert found(size=8) == list(range(0, size, 9000))[::-1]
    assert found(size=150) + found(from_=150, size=150) == found(size=300)
    ranked = list(range(3, size, 15000))
    assert found(size=7, sort="rank:asc")[:5] == ranked
    assert found(size=7, sort="rank:desc")[:5] == ranked[::-1]
    assert es.count(index=bucket, q='t:"or to"')["count"] == size - len(range(0, size, 3))


def test_documents_that_are_being_rewritten_are_counted_once(es, client, bucket):
    client.query(
        f'INSERT INTO {bucket} (KEY k, VALUE {{"t": "word", "n": 1}}) '
        f"SELECT TO_STRING(n) k FROM ARRAY_RANGE(0, 1100) n"
    )
    with ThreadPoolExecutor(1) as threads:
        writing = threads.submit(
            lambda: [client.put(bucket, str(n), {"t": "word", "n": 1}) for n in range(150)]
        )
        while not writing.done():
            reply = es.search(index=bucket, q="t:word", size=0, aggs={"all": {"sum": {"field": "n"}}})
            assert reply["aggregations"]["all"]["value"] == 1100
            assert client.query(f'SELECT RAW COUNT(*) FROM {bucket} d WHERE SEARCH(d.t, "word")') == [1100]


def test_the_aggregations_of_a_reply_count_the_same_documents(es, name):
    line = {"at": "2024-01-01T00:00:00Z", "n": 1, "t": "word"}
    es.index(index=name, document=line)
    assert es.count(index=name, q="word")["count"] == 1
    aggs = {"days": {"date_histogram": {"field": "at", "fixed_interval": "1d"}}, "n": {"sum": {"field": "n"}}}
    with ThreadPoolExecutor(1) as threads:
        writing = threads.submit(lambda: [es.index(index=name, document=line) for _ in range(40)])
        while not writing.done():
            found = es.search(index=name, size=0, aggs=aggs)["aggregations"]
            assert found["days"]["buckets"][0]["doc_count"] == found["n"]["value"]


def test_a_search_needs_only_one_connection_to_postgresql(tmp_path, postgres_url, connect):
    env = {"TIDEMILL_STORE": postgres_url, "TIDEMILL_SNAPSHOT_CONNECTIONS": "1"}
    aggs = {
        "n": {"sum": {"field": "n"}},
        "days": {"date_histogram": {"field": "at", "fixed_interval": "1d"}},
        "first": {"top_hits": {}},
    }
    with ServerProcess(tmp_path, env=env) as server, connect(server) as es:
        es.index(index="logs", document={"at": "2024-01-01T00:00:00Z", "n": 1, "t": "word"})
        assert es.count(index="logs", q="word")["count"] == 1
        found = es.search(index="logs", size=0, aggs=aggs)["aggregations"]
        assert found["days"]["buckets"][0]["doc_count"] == found["first"]["hits"]["total"]["value"] == 1


def test_an_expired_document_is_not_found(es, client, bucket):
    client.put(bucket, "stays", {"t": "word"})
    client.put(bucket, "goes", {"t": "word"}, expiry=int(time.time()) + 2)
    moment = {"id": es.open_point_in_time(index=bucket, keep_alive="1m")["id"]}
    eventually(lambda: keys(es, None, q="word", pit=moment), ["stays"])


def test_it_survives_a_kill_and_the_loss_of_its_files(own_server, connect):
    folder = own_server.data / "text"

    def damage():
        for file in folder.glob("*/*/*.term"):
            file.write_bytes(b"not an index")

    expected = []
    for number, mishap in enumerate([lambda: None, lambda: shutil.rmtree(folder), damage, lambda: None]):
        with connect(own_server) as es:
            es.index(index="logs", id=str(number), document={"t": "word", f"new{number}": "other"})
            expected.append(str(number))
            assert keys(es, "logs", q="word") == keys(es, "logs", q="other") == expected
            es.delete(index="logs", id=expected.pop(0)) if number == 2 else None
        if number < 3:
            own_server.kill()
            mishap()
            own_server.start()


def test_only_a_text_query_or_a_setting_starts_it(es, server, client, name):
    def is_indexed(index):
        return f'tidemill_text_index_backlog{{keyspace="{index}' in client.http.get("/metrics").text

    es.index(index=f"{name}-a", document={"t": "word", "n": 1})
    es.search(
        index=f"{name}-a", query={"range": {"n": {"gt": 0}}}, aggs={"t": {"terms": {"field": "t.keyword"}}}
    )
    assert not is_indexed(f"{name}-a")
    es.search(index=f"{name}-a", q="word")
    assert is_indexed(f"{name}-a")
    es.indices.create(index=f"{name}-b", settings={"index.search.eager": True})
    eventually(lambda: is_indexed(f"{name}-b"))


def test_fields_that_come_later_or_are_mapped_anew(es, client, bucket):
    client.put(bucket, "first", {"city": "New York", "id": 2**53})
    assert keys(es, bucket, q="york") == ["first"]
    client.put(bucket, "wide", {f"f{n}": f"word{n}" for n in range(40)} | {"id": 2**53 + 1})
    assert keys(es, bucket, {"match": {"f39": "word39"}}) == keys(es, bucket, q="word30") == ["wide"]
    assert keys(es, bucket, {"term": {"id": 2**53 + 1}}) == ["wide"]
    es.indices.put_mapping(index=bucket, properties={"city": {"type": "keyword"}})
    assert (keys(es, bucket, q="york"), keys(es, bucket, q='"New York"')) == ([], ["first"])


def test_past_the_limit_of_unmapped_fields_a_field_must_be_mapped(es, client, bucket):
    client.put(bucket, "a", {f"n{n}": None for n in range(1000)} | {"late": "word"})
    with pytest.raises(BadRequestError, match="add it to the mapping"):
        keys(es, bucket, {"match": {"late": "word"}})
    es.indices.put_mapping(index=bucket, properties={"late": {"type": "text"}})
    assert keys(es, bucket, {"match": {"late": "word"}}) == ["a"]


def test_nested_objects_within_nested_objects(es, name):
    wheels = {"type": "nested", "properties": {"size": {"type": "long"}, "worn": {"type": "boolean"}}}
    es.indices.create(
        index=name, mappings={"properties": {"cars": {"type": "nested", "properties": {"wheels": wheels}}}}
    )
    sound, worn = {"size": 16, "worn": False}, {"size": 17, "worn": True}
    es.index(
        index=name,
        id="a",
        document={"cars": [{"make": "Saab", "wheels": [sound]}, {"make": "Fiat", "wheels": [worn]}]},
    )
    es.index(index=name, id="b", document={"cars": {"make": "Saab", "wheels": [sound, worn]}})
    has_worn = {"nested": {"path": "cars.wheels", "query": {"term": {"cars.wheels.worn": True}}}}
    saab = {
        "nested": {"path": "cars", "query": {"bool": {"must": [{"match": {"cars.make": "saab"}}, has_worn]}}}
    }
    assert (keys(es, name, has_worn), keys(es, name, saab)) == (["a", "b"], ["b"])
    assert keys(es, name, {"match": {"cars.make": "saab"}}) == []
    assert keys(es, name, {"bool": {"must_not": saab}}) == ["a"]


def test_a_copied_value_belongs_to_the_field_that_it_is_copied_to(es, name):
    copied = {"type": "text", "copy_to": "all"}
    inner = {"properties": {"t": copied}}
    fields = {"all": {"type": "text"}, "t": copied, "object": inner, "nested": inner | {"type": "nested"}}
    es.indices.create(index=name, mappings={"properties": fields})
    documents = [{"t": "word"}, {"object": {"t": "word"}}, {"nested": [{"t": "other"}, {"t": "word"}]}]
    helpers.bulk(es, [{"_id": str(n)} | each for n, each in enumerate(documents)], index=name)
    assert keys(es, name, {"match": {"all": "word"}}) == ["0", "1", "2"]
    assert keys(es, name, {"exists": {"field": "object"}}) == ["1"]


def test_an_object_still_exists_once_its_field_is_mapped(es, client, bucket):
    client.put(bucket, "before", {"host": {"name": "web"}})
    assert keys(es, bucket, q="web") == ["before"]
    es.indices.put_mapping(index=bucket, properties={"host.name": {"type": "keyword"}})
    client.put(bucket, "after", {"host": {"name": "web"}})
    assert keys(es, bucket, {"exists": {"field": "host"}}) == ["after", "before"]


def test_a_phrase_stays_within_one_value(es, name):
    helpers.bulk(
        es,
        [{"_id": "a", "t": ["John Abraham", "Lincoln Smith"]}, {"_id": "b", "t": "Abraham F. Lincoln"}],
        index=name,
    )
    assert keys(es, name, {"match_phrase": {"t": {"query": "abraham lincoln", "slop": 5}}}) == ["b"]


def test_passages_are_cut_around_the_words(es, name):
    text = "Nothing is here. " * 9 + "The <quick> fox ran. " + "Nothing is there. " * 9 + "A fox slept."
    es.index(index=name, document={"t": text, "other": "no such animal lives here"})
    fields = {"t": {"fragment_size": 20}, "other": {"no_match_size": 9}}
    highlight = {"fields": fields, "encoder": "html", "pre_tags": ["["], "post_tags": ["]"]}
    [hit] = es.search(index=name, q="fox", highlight=highlight)["hits"]["hits"]
    assert hit["highlight"] == {
        "t": ["The &lt;quick&gt; [fox] ran.", "A [fox] slept."],
        "other": ["no such animal"],
    }


@pytest.mark.parametrize(
    ("analyzer", "text", "expected"),
    [
        ("standard", "Don't e-mail a.b@x.org, 1,000.5 _ 東京", "don't e mail a.b x.org 1,000.5 東 京"),
        ("simple", "R2D2 don't", "r d don t"),
        ("english", "The dog's running quickly", "dog run quick"),
        ("french", "L'avion et les chevaux", "avion cheval"),
        ("german", "Die Häuser", "haus"),
        ("keyword", "As It Is", "As It Is"),
    ],
)
def test_analyzers(es, analyzer, text, expected):
    assert (
        " ".join(each["token"] for each in es.indices.analyze(analyzer=analyzer, text=text)["tokens"])
        == expected
    )


def test_no_query_string_breaks_the_server(http, name):
    http.post(f"/{name}/_doc", json={"t": "a b", "n": 1, "at": "2024-01-01"})
    chance, pieces = (
        random.Random(5),
        [*'ab*?~^:()[]{}"\\/+-!<>=|&.1é ', " AND ", " TO ", "t:", "n:", "at:", "\\ud800", "now"],
    )
    for _ in range(150):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 8)))
        strict, forgiving = (
            http.post(f"/{name}/_search", json={"query": {kind: {"query": text}}}).status_code
            for kind in ("query_string", "simple_query_string")
        )
        assert (strict in (200, 400), forgiving) == (True, 200), text


def test_damage_is_repaired_while_it_runs_and_when_it_opens(own_server, connect):
    def flip_a_byte(suffix, where):
        for file in (own_server.data / "text").glob(f"*/*/*.{suffix}"):
            with file.open("r+b") as opened:
                opened.seek(where)
                byte = opened.read(1)[0]
                opened.seek(where)
                opened.write(bytes([byte ^ 0x55]))

    def rebuilds():
        return own_server.log.read_text().count("fails its checksum")

    expected = sorted(map(str, range(200)))
    with connect(own_server) as es:
        helpers.bulk(es, [{"_id": key, "t": f"word {key}"} for key in expected], index="logs")
        assert es.count(index="logs", q="word")["count"] == 200
        flip_a_byte("store", 0)  # makes a search for hits fail
        assert (keys(es, "logs", q="word"), rebuilds()) == (expected, 1)
        flip_a_byte("fieldnorm", 300)  # changes a score at most
        eventually(rebuilds, 2)
        assert keys(es, "logs", q="word") == expected
    own_server.kill()
    flip_a_byte("idx", 20)
    own_server.start()
    with connect(own_server) as es:
        assert (keys(es, "logs", q="word"), rebuilds()) == (expected, 3)


def test_odd_values_are_found_with_and_without_the_index(es, name):
    long = "x" * 70_000
    es.indices.create(
        index=name, mappings={"properties": {"k": {"type": "wildcard"}, "f": {"type": "double"}}}
    )
    helpers.bulk(es, [{"_id": "a", "k": long, "f": -0.0}, {"_id": "b", "k": long + "y", "f": 0}], index=name)
    expectations = [
        ({"term": {"k": long}}, ["a"]),
        ({"terms": {"k": [long + "y"]}}, ["b"]),
        ({"term": {"f": 0}}, ["a", "b"]),
        ({"range": {"f": {"lt": 0}}}, []),
    ]
    for _ in range(2):
        assert [keys(es, name, query) for query, _ in expectations] == [each for _, each in expectations]
        assert keys(es, name, {"prefix": {"k": "xx"}}) == ["a", "b"]  # which starts the index


def test_a_file_that_is_cut_short_under_a_running_server(own_server, connect):
    with connect(own_server) as es:
        helpers.bulk(es, [{"_id": str(n), "t": f"word {n}"} for n in range(900)], index="logs")
        for suffix in ("term", "idx", "store", "fast"):
            moment = {"id": es.open_point_in_time(index="logs", keep_alive="1m")["id"]}
            for file in (own_server.data / "text").glob(f"*/*/*.{suffix}"):
                file.write_bytes(b"")
            assert len(keys(es, "logs", q="word")) == 900
            with pytest.raises(NotFoundError, match="damaged"):
                keys(es, None, q="word", pit=moment)
        for file in (own_server.data / "text").glob("*/*/*.term"):
            file.write_bytes(b"")
        es.index(index="logs", id="0", document={"t": "other"})
        assert len(keys(es, "logs", q="word")) == 899


LONG = "a message that is too long to be indexed as a keyword until somebody asks"


@pytest.mark.parametrize(
    "query",
    [
        {"term": {"t.keyword": LONG}},
        {"terms": {"t.keyword": ["x", LONG]}},
        {"wildcard": {"t.keyword": "*too long*"}},
        {"range": {"t.keyword": {"lt": "b"}}},
        {"fuzzy": {"t.keyword": LONG[1:]}},
    ],
)
def test_long_keywords_are_indexed_once_a_query_needs_them(es, client, name, query):
    def rebuilds():
        metric = f'tidemill_text_index_rebuilds_total{{keyspace="{name}'
        [line] = [line for line in client.http.get("/metrics").text.splitlines() if line.startswith(metric)]
        return float(line.split()[-1])

    helpers.bulk(es, [{"_id": "long", "t": LONG}, {"_id": "short", "t": "short"}], index=name)
    assert keys(es, name, q="short") == keys(es, name, {"term": {"t.keyword": "short"}}) == ["short"]
    assert (keys(es, name, {"exists": {"field": "t.keyword"}}), rebuilds()) == (["long", "short"], 0)
    assert keys(es, name, query) == ["long"]
    es.index(index=name, id="later", document={"t": LONG})
    assert (keys(es, name, query), rebuilds()) == (["later", "long"], 1)


def test_a_range_of_keywords_may_have_long_bounds(es, name):
    chance = random.Random(9)
    stem = "".join(chance.choices("ab é", k=120))
    values = {stem[: chance.randrange(1, 121)] + chance.choice(["", "", "a", "z"]) for _ in range(40)}
    helpers.bulk(es, [{"_id": value, "t": value, "other": "word"} for value in values], index=name)
    tests = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
    for _ in range(20):
        sides = chance.choice([["gt"], ["gte"], ["lt"], ["lte"], ["gt", "lte"], ["gte", "lt"]])
        bounds = dict(zip(sides, sorted(chance.choices(sorted(values), k=len(sides))), strict=True))
        expected = [value for value in values if all(tests[side](value, bounds[side]) for side in sides)]
        query = {"bool": {"must": [{"range": {"t.keyword": bounds}}, {"match": {"other": "word"}}]}}
        assert keys(es, name, query) == sorted(expected), bounds


def test_a_rebuild_during_a_merge_starts_from_an_empty_folder(es, server, name):
    earlier = set((server.data / "text").glob("*/*"))
    for _ in range(7):
        es.index(index=name, document={"t": LONG})
        es.count(index=name, q="message")
    es.index(index=name, document={"t": LONG})  # the eighth segment starts a merge
    assert len(keys(es, name, {"term": {"t.keyword": LONG}})) == 8
    [folder] = {each for each in (server.data / "text").glob("*/*") if each not in earlier}
    assert len({file.stem for file in folder.glob("[0-9a-f]*.*")}) == 1


def test_a_key_with_hundreds_of_dots_is_indexed(es, client, bucket):
    client.put(bucket, "deep", {".".join("a" * 499): "other", "t": "word"})
    assert keys(es, bucket, q="t:word") == keys(es, bucket, q="other") == ["deep"]


def test_unmapped_integers_of_any_size_are_told_apart(es, client, bucket):
    numbers = [
        sign * (size + n) for sign in (1, -1) for size in (5, 2**63 - 1, 2**64, 10**30) for n in range(3)
    ]
    for number in numbers:
        client.put(bucket, str(number), {"n": number, "t": "word"})
    for _ in range(2):
        for number in numbers[::2]:
            assert keys(es, bucket, {"term": {"n": number}}) == [str(number)]
            above = sorted(str(each) for each in numbers if each > number)
            assert keys(es, bucket, {"range": {"n": {"gt": number, "lt": 1e300}}}) == above
        assert len(keys(es, bucket, q="t:word")) == len(numbers)  # which starts the index
    reply = es.search(index=bucket, size=30, sort="n", aggs={"a": {"terms": {"field": "n", "size": 30}}})
    assert [hit["_source"]["n"] for hit in reply["hits"]["hits"]] == sorted(numbers)
    assert [each["key"] for each in reply["aggregations"]["a"]["buckets"]] == sorted(numbers)


def test_texts_are_analysed_together_as_they_are_alone():
    chance = random.Random(6)
    texts = ["".join(chance.choices("aB1_.,'- \n\x1céİ東", k=chance.randrange(6))) for _ in range(2000)]
    for tokenizer in (analysis.standard_words, analysis.letter_runs, analysis.between_whitespace):
        analyzer = analysis.Analyzer(tokenizer, [analysis.lowercase])
        alone = [analyzer.spaced(text).split() for text in texts]
        assert [each.split() for each in analyzer.all_spaced(texts)] == alone


def test_a_batch_of_dates_is_read_as_each_is_alone():
    chance, field = random.Random(8), Field("at", ("at",), {"type": "date"})
    pieces = [
        ["2024", "1969", "0000", "0001", "9999"],
        ["-02-29T", "-12-31T", "-12-31 ", "-13-01T"],
        ["00:00:00", "23:59:59", "24:00:00", "23:59:60"],
        ["", ".5", ".9999", ".999999999", ".1234567890"],
        ["Z", "z", "", "+05:30", "-17:59", "+19:00", "+01:60"],
    ]
    for _ in range(3000):
        text = "".join(map(chance.choice, pieces))
        assert field.convert_all([text]) == [field.convert(text)], text
