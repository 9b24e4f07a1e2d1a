"""Files as people really save them give the documents of a clean file, or a message that names the cause."""

import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tidemill.importing import FileError, Options, Record, exported, open_source, text

CLEAN = "id,name,zip,price,joined\n1,Zoë,00501,1234.5,2024-01-15\n2,Bob,10001,3.75,2024-02-03\n"
DOCUMENTS = [
    {"id": 1, "name": "Zoë", "zip": "00501", "price": 1234.5, "joined": "2024-01-15"},
    {"id": 2, "name": "Bob", "zip": "10001", "price": 3.75, "joined": "2024-02-03"},
]


class Read:
    def __init__(self, content, **options):
        data = content.encode() if isinstance(content, str) else content
        source = open_source(io.BytesIO(data), Options(**options))
        batches = list(source.batches())
        self.records = [record for batch in batches for record in batch.records]
        self.rejected = {row.line: row.reason for batch in batches for row in batch.rejected}
        self.notes = "\n".join(source.notes)
        assert source.rows == len(self.records) + len(self.rejected)

    @property
    def documents(self):
        return [json.loads(record.body) for record in self.records]


def column(*cells, **options):
    read = Read("n;v\n" + "".join(f"{n};{cell}\n" for n, cell in enumerate(cells)), **options)
    return [document.get("v") for document in read.documents], read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\n\n   \n,,,,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace(",", ";").replace("1234.5", "1.234,5").replace("3.75", "3,75"),
        CLEAN.replace("1234.5", '"1,234.5"'),
        CLEAN.replace("2024-01-15", "15/01/2024").replace("2024-02-03", "03/02/2024"),
        CLEAN.replace("2024-01-15", "1/15/2024").replace("2024-02-03", "2/3/2024"),
        CLEAN.replace("2024-01-15", "15 Jan 2024").replace("2024-02-03", "3 February 2024"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Members\n\n" + CLEAN,
        "Members,,,,\n,,,,\n" + CLEAN,
        "Exported:,2024-03-01\nBy:,the office\n\n" + CLEAN,
        "Person,,Account,,\n" + CLEAN,
        json.dumps(DOCUMENTS),
        json.dumps(DOCUMENTS, indent=2),
        "\n\n".join(map(json.dumps, DOCUMENTS)),
        "\n".join(json.dumps(document, indent=2) for document in DOCUMENTS),
    ],
)
def test_spellings_of_one_file_give_the_same_documents(content):
    read = Read(content)
    assert (read.documents, read.rejected) == (DOCUMENTS, {})


@pytest.mark.parametrize("code", ["00501", "0E0", "1E5", "+4930123456", "1_000", "１２", "9" * 25, "1e+999"])
def test_codes_stay_text(code):
    assert column("12", code)[0] == ["12", code]


def test_a_late_cell_decides_the_type_of_the_whole_column():
    values, read = column(*["10001"] * 60_000, "00501")
    assert set(values) == {"10001", "00501"}
    assert 'line 60002 holds "00501"' in read.notes


def test_a_declared_type_rejects_the_rows_that_do_not_fit():
    values, read = column("007", "many", "", "n/a", types={"V": "integer"})
    assert values == [7, None, None]
    assert read.rejected == {3: '"many" in "v" is not of type integer'}


def test_declared_integers_follow_the_decimal_mark():
    integer = {"v": "integer"}
    assert column("1.000", "2.500", "12,0", types=integer, decimal_mark=",")[0] == [1000, 2500, 12]
    assert column("1,000", "2.500", "12.0", types=integer, decimal_mark=".")[0] == [1000, 12]
    assert column("1.000", "1.234.567", types=integer)[0] == [1000, 1234567]
    assert column("1,000", "7", types=integer)[0] == [7]
    read = Read('{"v":1.000}\n{"v":"1.000"}\n', types=integer, decimal_mark=",")
    assert read.documents == [{"v": 1}, {"v": 1000}]


def test_a_stray_cell_among_declared_dates_costs_only_its_row():
    date = {"v": "date"}
    assert column("31/01/2024", "01/02/2024", "soon", types=date)[0] == ["2024-01-31", "2024-02-01"]
    assert column("01/31/2024", "2024-03-04", "soon", types=date)[0] == ["2024-01-31", "2024-03-04"]
    for unclear in (["01/02/2024", "soon"], ["31/01/2024", "01/31/2024"]):
        with pytest.raises(FileError, match="--date-order"):
            column(*unclear, types=date)


def test_digits_are_never_rounded():
    _, read = column("0.12345678901234567890123", "9007199254740993")
    assert [record.body for record in read.records] == [
        b'{"n":0,"v":0.12345678901234567890123}',
        b'{"n":1,"v":9007199254740993}',
    ]


def test_missing_markers_are_null_only_in_typed_columns():
    values, read = column("1.5", "NA")
    assert values == [1.5, None]
    assert "stored as null" in read.notes
    assert column("DE", "NA")[0] == ["DE", "NA"]


def test_what_is_ambiguous_stays_text_until_the_user_decides():
    values, read = column("01/02/2024", "03/04/2024")
    assert values == ["01/02/2024", "03/04/2024"]
    assert "--date-order" in read.notes
    assert column("01/02/2024", date_order="mdy")[0] == ["2024-01-02"]
    assert column("01/02/2024 1:05 PM", date_order="dmy")[0] == ["2024-02-01T13:05:00"]
    values, read = column("1,234", "5")
    assert values == ["1,234", "5"]
    assert "--decimal-mark" in read.notes
    assert column("1,234", decimal_mark=",")[0] == [1.234]
    assert column("1,234", decimal_mark=".")[0] == [1234]


def test_spellings_of_negative_numbers():
    assert column("−1.5", "2")[0] == [-1.5, 2]
    assert "--type v=number" in column("(1.5)", "2.5-")[1].notes
    assert column("(1.5)", "2.5-", types={"v": "number"})[0] == [-1.5, -2.5]


def test_a_file_without_a_header():
    ranges = "1.0.0.0,1.0.0.255,AU\n1.0.1.0,1.0.3.255,CN\n"
    assert Read(ranges).documents[0] == {"column1": "1.0.0.0", "column2": "1.0.0.255", "column3": "AU"}
    assert Read("Ranges,,\n" + ranges).documents == Read(ranges).documents
    read = Read(ranges, columns=["first", "last", "country"], key="{country}::{first}")
    assert [record.key for record in read.records] == ["AU::1.0.0.0", "CN::1.0.1.0"]
    assert len(Read("ann,\nbob,blue\ncy,red\n", columns=["name", "colour"]).documents) == 3


@pytest.mark.parametrize(
    ("content", "first"),
    [
        ("country,2020,2021\nFR,1,2\nDE,3,4\n", {"country": "FR", "2020": 1, "2021": 2}),
        (",a,b\n0,1,2\n1,3,4\n", {"column1": 0, "a": 1, "b": 2}),
        ("a,a,a_2\n1,2,3\n", {"a": 1, "a_2_2": 2, "a_2": 3}),
        ("name,colour\nann,red\nbob,blue\ncy,red\n", {"name": "ann", "colour": "red"}),
        ("name\nann\nbob; jr\ncy\n", {"name": "ann"}),
        ("a;b\n1,5;2,5\n3,5;4,5\n", {"a": 1.5, "b": 2.5}),
        ('size\tnote\n1\t"big" one\n2\t"tall\n', {"size": 1, "note": '"big" one'}),
        ("My list,\nname,city\nann,Rome\nbob,Oslo\n", {"name": "ann", "city": "Rome"}),
        pytest.param("\n" * 400 + "a;b\n1;2\n", {"a": 1, "b": 2}, id="far down"),
        ("a,b,c\nx,,\ny,1,2\nz,3,4\n", {"a": "x"}),
    ],
)
def test_headers(content, first):
    assert Read(content).documents[0] == first


def test_bad_rows_are_rejected_with_their_lines_and_the_rest_is_kept():
    read = Read('a,b\n1,"two\nlines"\n2\n3,"open\n4,x\n5,x,y\na,b\n,z\n6,ok\nTotal,21\n', key="a")
    assert [record.key for record in read.records] == ["1", "4", "6"]
    assert sorted(read.rejected) == [4, 5, 7, 8, 9, 11]
    assert read.rejected[4] == "expected 2 cells, found 1"


def test_json_lines_reject_only_the_bad_line():
    read = Read('{"a":1,}\n{"u":{"id":7}}\n[1]\n{"u":1}\n', key="user::{u.id}")
    assert [(record.key, record.body) for record in read.records] == [("user::7", b'{"u":{"id":7}}')]
    assert sorted(read.rejected) == [1, 3, 4]


def test_json_types_can_be_corrected():
    read = Read('{"n":"12","zip":501}\n{"n":"x"}\n', types={"n": "integer", "zip": "text"})
    assert (read.documents, list(read.rejected)) == ([{"n": 12, "zip": "501"}], [2])


def test_an_option_that_does_nothing_to_json_is_pointed_out():
    assert "--missing has no effect" in Read('{"n":"x"}', missing=["x"]).notes
    assert not Read('{"n":"x"}', missing=["x"], types={"n": "text"}).notes


def test_an_array_inside_an_object():
    content = json.dumps({"count": 2, "items": DOCUMENTS, "next": None})
    assert "--records items" in Read(content).notes
    assert Read(content, records="items").documents == DOCUMENTS


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        (CLEAN.encode("cp1252"), {}, "Line 2 is not utf-8"),
        (CLEAN, {"encoding": "zlib"}, "Unknown text encoding"),
        ("a,b\n1,+2AA-\n", {"encoding": "utf-7"}, "not utf-7"),
        (CLEAN, {"skip": 10**30}, "no rows"),
        (r'{"\ud800":[]}', {"records": "a"}, r'It has: "\\ud800"'),
        (CLEAN, {"key": "code"}, 'no column "code"'),
        (CLEAN, {"key": "{id"}, "template"),
        (CLEAN, {"columns": ["a"]}, "1 column names"),
        ('[{"a":1},\n {"a" 2}]', {}, "line 2, column 7"),
        ('[{"a":1},', {}, "end of the file"),
        pytest.param('[{"a":' + "[" * 100_000, {}, "nested too deeply", id="deep"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(content, options, message):
    with pytest.raises(FileError, match=message):
        Read(content, **options)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_read_when_named(encoding):
    assert Read(CLEAN.encode(encoding), encoding=encoding).documents == DOCUMENTS


@pytest.mark.parametrize(
    "content", [CLEAN + '3,"cut\n', CLEAN + "3,Zoë", json.dumps([*DOCUMENTS, {"a": "é" * 9}])[:-3]]
)
def test_the_head_of_a_file_may_end_anywhere(content):
    read = Read(content.encode()[:-1], partial=True)
    assert (read.documents, read.rejected) == (DOCUMENTS, {})


TEXTS = st.text(st.sampled_from("ab1.-,;\"'=@\\ \t\r\né\u2028{}"), max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS | st.just("_id"), inner, max_size=3),
    max_leaves=6,
)
QUICK = settings(max_examples=120, deadline=None, derandomize=True)


@QUICK
@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=8), st.integers(1, 20))
def test_rows_and_values_survive_any_chunking(pairs, chunk_bytes):
    documents = [{"k": f"x{a}", "v": f"y{b}"} for a, b in pairs]
    table = io.StringIO()
    csv.writer(table).writerows([["k", "v"], *(document.values() for document in documents)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "CHUNK_BYTES", chunk_bytes)
        assert Read(table.getvalue(), delimiter=",", header=True, skip=0, trim=False).documents == documents
        assert Read(json.dumps(documents, indent=1, ensure_ascii=False), format="json").documents == documents


@QUICK
@given(st.lists(st.tuples(TEXTS.filter(bool), VALUES | st.binary(), st.sampled_from([0, 2**31])), min_size=1))
def test_exports_read_back_as_the_same_documents(documents):
    def summary(record):
        return record.key, record.body if record.binary else json.loads(record.body), record.expiry

    records = [
        Record(0, key, body if binary else json.dumps(body, indent=1).encode(), expiry, binary=binary)
        for key, body, expiry in documents
        for binary in [isinstance(body, bytes)]
    ]
    lines = [exported.to_json_line(record) for record in records]
    assert list(map(summary, Read(b"\n".join(lines)).records)) == documents

    table = io.StringIO()
    exported.write_csv(lambda: lines, table)
    assert list(map(summary, Read(table.getvalue()).records)) == documents
    for row in csv.reader(io.StringIO(table.getvalue(), newline="")):
        for cell in row:
            assert not cell.startswith(("=", "@", "+", "-", "\t", "\r")) or float(cell) <= 0


@pytest.mark.parametrize("title", ["Airport list;as of;2027-01-01", "Airports;exported;01.02.2027 08:00;;"])
@pytest.mark.parametrize(
    "table",
    [
        "code;name;city\nOSL;Gardermoen;Oslo\nRIX;Skulte;Riga\n",
        "code;name;feet\nOSL;Gardermoen;681\nRIX;Skulte;36\n",
        "code;name;city;land\nOSL;Gardermoen;Oslo;NO\nRIX;Skulte;Riga;LV\n",
        "code;name\nOSL;Gardermoen\nRIX;Skulte\n",
    ],
)
def test_a_dated_title_of_several_cells_is_not_the_header(title, table):
    read = Read(f"{title}\n{table}")
    assert (read.documents, read.rejected) == (Read(table).documents, {})
    assert "Skipped as a title" in read.notes


def test_a_column_may_be_named_by_a_date():
    assert Read("name;2027-01-01\nAnn;early\nBo;late\n").documents[0] == {
        "name": "Ann",
        "2027-01-01": "early",
    }


@pytest.mark.parametrize(
    ("name", "head", "words"),
    [
        ("list.XLSX", b"PK\x03\x04\x14\0", "Save the sheet as CSV"),
        ("list.xls", b"\xd0\xcf\x11\xe0\xa1", "Save the sheet as CSV"),
        ("list.csv", b"PK\x03\x04\x14\0", "zip archive"),
        ("list.parquet", b"PAR1\x15\x04", "Parquet"),
    ],
)
def test_a_file_that_is_not_text_is_named_for_what_it_is(name, head, words):
    with pytest.raises(FileError, match=words):
        Read(head + b"\xff" * 50, name=name)
