import bz2
import csv
import gzip
import io
import json
import lzma
import random
import re
import zipfile
from collections import Counter
from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.sources.files.kit import read, source, write
from tidegate.errors import ConfigError

CLEAN = (
    "ts,city,amount\n"
    "2024-03-01 10:15:00,São Paulo,0.10\n"
    "2024-03-01 10:45:00,São Paulo,0.20\n"
    "2024-03-13 09:00:00,007,1234.5\n"
)
HEADER, *ROWS = CLEAN.splitlines()
RECORDS = [{**row, "amount": float(row["amount"])} for row in csv.DictReader(io.StringIO(CLEAN))]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SETTINGS = {"dimensions": ["city"], "metrics": ["row_count", "sum(amount)"]}
POINTS = {("03-01 10:00", "São Paulo"): (2, 0.3), ("03-13 09:00", "007"): (1, 1234.5)}


def zipped(text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export.csv", text)
    return buffer.getvalue()


def parquet(table):
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    return buffer.getvalue()


TYPED = pa.table(
    {
        "TS": [datetime.fromisoformat(record["ts"]) for record in RECORDS],
        "city": pa.array([record["city"] for record in RECORDS]).dictionary_encode(),
        "amount": [Decimal("0.10"), Decimal("0.20"), Decimal("1234.50")],
    }
)

SAME = {
    "clean.csv": CLEAN,
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "pipes.txt": CLEAN.replace(",", "|"),
    "decimal-commas.csv": GERMAN,
    "thousands-points.csv": GERMAN.replace("1234", "1.234"),
    "thousands-spaces.csv": GERMAN.replace("1234", "1\u202f234"),
    "thousands-commas.csv": CLEAN.replace("1234.5", '"$1,234.50"'),
    "sep-line.csv": "sep=;\n" + GERMAN,
    "bom-crlf.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "mixed-line-ends.csv": CLEAN.replace("\n", "\r\n", 2),
    "no-last-line-end.csv": CLEAN.rstrip(),
    "windows.csv": CLEAN.encode("cp1252"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "utf16-unmarked.csv": CLEAN.encode("utf-16-be"),
    "accents-apart.csv": CLEAN.replace("ã", "a\u0303", 1),
    "title.csv": "Sales, by city\nts,2024-04-01\n\n" + CLEAN,
    "padded-title.csv": "Sales,,\n,,\n" + CLEAN,
    "empty-rows.csv": "\n\n" + CLEAN.replace("\n", "\n\n  \n,,\n"),
    "header-case.csv": CLEAN.replace(HEADER, " TS , City,AMOUNT "),
    "padding.csv": CLEAN.replace(",", " , "),
    "padded-quotes.csv": CLEAN.replace(",São Paulo", ', "São Paulo"'),
    "all-quoted.csv": "".join('"' + row.replace(",", '","') + '"\n' for row in [HEADER, *ROWS]),
    "quoted-line-ends.csv": f"{HEADER},note\n" + "".join(f'{r},"a\n""b"",\nc"\n' for r in ROWS),
    "inch-marks.csv": f"{HEADER},note\n" + "".join(f'{row},5" disk\n' for row in ROWS),
    "trailing-delimiter.csv": f"{HEADER}\n" + "".join(f"{row},\n" for row in ROWS),
    "joined-files.csv": "".join(f"{HEADER}\n{row}\n" for row in ROWS),
    "UPPER.CSV": CLEAN,
    "a.csv.gz": gzip.compress(CLEAN.encode()),
    "two-members.csv.gz": gzip.compress(CLEAN[:40].encode()) + gzip.compress(CLEAN[40:].encode()),
    "a.csv.bz2": bz2.compress(CLEAN.encode()),
    "a.csv.xz": lzma.compress(CLEAN.encode()),
    "a.csv.zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "a.csv.lz4": pa.compress(CLEAN.encode(), "lz4", asbytes=True),
    "a.zip": zipped(CLEAN),
    "unpacked-by-a-browser.csv.gz": CLEAN,
    "a.jsonl": LINES,
    "lines.json": LINES,
    "keys-differ.ndjson": LINES.replace('"ts"', '"x": {"ts": 1}, "TS"', 1),
    "no-extension": gzip.compress(LINES.encode()),
    "array.json": json.dumps(RECORDS),
    "indented.json": json.dumps(RECORDS, indent=2, ensure_ascii=False).encode("utf-16"),
    "wrapped.json": json.dumps({"count": 3, "data": RECORDS}),
    "end-to-end.json": "".join(map(json.dumps, RECORDS)),
    "end-to-end.jsonl": "".join(map(json.dumps, RECORDS)),
    "typed.parquet": parquet(TYPED),
    "typed-without-extension": parquet(TYPED),
    "text.parquet": parquet(pa.Table.from_pylist(list(csv.DictReader(io.StringIO(CLEAN))))),
    "packed.parquet.gz": gzip.compress(parquet(TYPED)),
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_gives_the_same_points_however_it_was_saved(tmp_path, name):
    path = write(tmp_path / name, SAME[name])
    with source(path, **SETTINGS) as opened:
        opened.check()
    found = read(path, **SETTINGS)
    assert (found.points, found.rejects) == (POINTS, [])


def test_every_way_of_saving_can_share_a_folder(tmp_path):
    for name, content in SAME.items():
        write(tmp_path / name, content)
    count = len(SAME)
    assert read(tmp_path / "*", **SETTINGS).points == {
        ("03-01 10:00", "São Paulo"): (2 * count, pytest.approx(0.3 * count)),
        ("03-13 09:00", "007"): (count, 1234.5 * count),
    }


def test_columns_may_differ_between_files(tmp_path):
    write(tmp_path / "a.csv", "amount,ts\n1,2024-03-01 10:00\n")
    write(tmp_path / "b.csv", "ts,extra,city,amount\n2024-03-01 10:00,x,Oslo,2\n")
    write(tmp_path / "c.csv", "")
    write(tmp_path / "d.csv", "ts,city,amount")
    assert read(tmp_path, **SETTINGS).points == {
        ("03-01 10:00", None): (1, 1),
        ("03-01 10:00", "Oslo"): (1, 2),
    }
    # The column is in none of the files that this read needs.
    write(tmp_path / "dated/2024-03-01.csv", "amount,ts\n1,2024-03-01 10:00\n")
    write(tmp_path / "dated/2024-03-20.csv", "ts,city,amount\n2024-03-20 10:00,Oslo,2\n")
    found = read(tmp_path / "dated/%F.csv", hi="2024-03-02", **SETTINGS)
    assert found.points == {("03-01 10:00", None): (1, 1)}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'ts,k\n2024-03-01,\n2024-03-01,""\n2024-03-01,null\n'),
        ("b.csv", '"ts","k"\n"2024-03-01","null"\n\n"2024-03-01",\n"2024-03-01",""\n'),
        ("a.json", json.dumps([{"ts": "2024-03-01", "k": k} for k in (None, "", "null")])),
        ("a.parquet", parquet(pa.table({"ts": ["2024-03-01"] * 3, "k": [None, "", "null"]}))),
    ],
    ids=["csv", "csv with quoted text", "json", "parquet"],
)
def test_null_empty_and_the_word_null_are_three_values(tmp_path, name, content):
    metrics = ["null_count(k)", "empty_count(k)"]
    assert read(write(tmp_path / name, content), dimensions=["k"], metrics=metrics).points == {
        ("03-01 00:00", None): (1, 0),
        ("03-01 00:00", ""): (0, 1),
        ("03-01 00:00", "null"): (0, 0),
    }


def test_a_writer_that_quotes_even_numbers_means_null_by_empty_quotes(tmp_path):
    path = write(tmp_path / "a.csv", '"ts","n","k"\n"2024-03-01","1",""\n')
    assert read(path, metrics=["null_count(k)"]).points == {"03-01 00:00": 1}


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_dotted_name_looks_inside_an_object(tmp_path, name):
    records = [
        {"ts": "2024-03-01", "user": {"country": "NO", "age": 30, "new": True}},
        {"ts": "2024-03-01", "user": {"country": "NO", "age": 9, "new": True}},
        {"ts": "2024-03-01", "user": None},
    ]
    lines = "\n".join(map(json.dumps, records))
    path = write(
        tmp_path / name, lines if "json" in name else parquet(pa.Table.from_pylist(records))
    )
    found = read(path, dimensions=["user.country", "user.new"], where="user.age > 10")
    assert found.points == {("03-01 00:00", "NO", "true"): 1}


def test_a_partition_folder_gives_a_column(tmp_path):
    write(tmp_path / "city=S%C3%A3o/a.parquet", parquet(TYPED.drop(["city"])[:1]))
    write(tmp_path / "city=__HIVE_DEFAULT_PARTITION__/a.parquet", parquet(TYPED.drop(["city"])[:2]))
    assert read(tmp_path, **SETTINGS).points == {
        ("03-01 10:00", "São"): (1, 0.1),
        ("03-01 10:00", None): (2, 0.3),
    }


@pytest.mark.parametrize(
    ("encoding", "city"),
    [("cp1251", "Москва"), ("cp932", "東京表"), ("gbk", "北京"), ("cp1250", "Wrocław")],
)
def test_another_code_page_is_asked_for_by_name(tmp_path, caplog, encoding, city):
    path = write(tmp_path / "a.csv", f"ts,city\n2024-03-01,{city}\n".encode(encoding))
    assert read(path, dimensions=["city"], encoding=encoding).points == {("03-01 00:00", city): 1}
    assert not caplog.messages
    read(path, dimensions=["city"])
    (warning,) = caplog.messages
    assert re.search(r"a\.csv is not UTF-8, so it is read as Windows-1252.*Set encoding", warning)
    assert city.encode(encoding).decode("cp1252").replace("\\", "") in warning


def test_bytes_that_windows_1252_lacks_are_refused(tmp_path):
    path = write(tmp_path / "a.csv", "ts,city\n2024-03-01,東京、大阪\n".encode("cp932"))
    with pytest.raises(ConfigError, match=r"a\.csv is not UTF-8, nor Windows-1252. Set encoding"):
        read(path, dimensions=["city"])


def test_each_line_of_a_joined_file_keeps_its_own_encoding(tmp_path):
    # In Windows-1252, the last two characters of „Fuß“ are one valid character of UTF-8.
    lines = ["ts,k\n2024-03-01,„Fuß“\n".encode("cp1252"), "2024-03-01,„Fuß“\n".encode()]
    path = write(tmp_path / "a.csv", b"".join(lines))
    assert read(path, dimensions=["k"]).points == {("03-01 00:00", "„Fuß“"): 2}


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_unmarked_utf16_may_start_with_any_character(tmp_path, encoding):
    path = write(tmp_path / "a.csv", "都市,ts\n東京,2024-03-01\n".encode(encoding))
    assert read(path, dimensions=["都市"]).points == {("03-01 00:00", "東京"): 1}


@pytest.mark.parametrize(
    "city", ["Größe", "São João", "£5 «déjà» à l'été…", "Þórður", "25 °C, 3 m²"]
)
def test_western_text_needs_no_setting(tmp_path, city):
    path = write(tmp_path / "a.csv", f"ts;city\n2024-03-01;{city}\n".encode("cp1252"))
    assert read(path, dimensions=["city"]).points == {("03-01 00:00", city): 1}


def test_settings_outrank_what_would_be_inferred(tmp_path):
    path = write(tmp_path / "a.json", "ts§n\nts§m\n2024-03-01§1.234\n")
    settings = {"format": "csv", "delimiter": "§", "header_line": 2, "decimal": ","}
    assert read(path, metrics=["sum(m)"], **settings).points == {"03-01 00:00": 1234}


def test_a_file_without_a_header_keeps_its_first_row(tmp_path):
    path = write(tmp_path / "a.csv", "2024-03-01,x,5\n2024-03-01,y,6\n")
    assert read(path, timestamp="column1", metrics=["sum(column3)"]).points == {"03-01 00:00": 11}


@pytest.mark.parametrize("form", ["csv", "utf-16", "cp1252", "jsonl", "json"])
def test_awkward_text_survives_being_cut_into_blocks(tmp_path, tiny_blocks, form):
    rng = random.Random(form)
    bits = ["a", "b", "aéb", ",", '"', "\n", "x y", "\\", "}", "]"]
    texts = ["".join(rng.choices(bits, k=rng.randint(1, 6))) for _ in range(150)]
    records = [{"ts": "2024-03-01", "k": text} for text in texts]
    if form == "jsonl":
        content = "\r\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    elif form == "json":
        content = json.dumps(records, indent=1, ensure_ascii=False)
    else:
        buffer = io.StringIO()
        csv.writer(buffer).writerows([("ts", "k"), *(record.values() for record in records)])
        content = buffer.getvalue().encode("utf-8" if form == "csv" else form)
    found = read(write(tmp_path / "data", content), dimensions=["k"])
    assert found.points == {("03-01 00:00", k): n for k, n in Counter(texts).items()}


ODD_LINES = {
    "none": '{"ts": "2024-03-01", "k": 7, "v": 0.1}',
    "another case": '{"ts": "2024-03-01", "K": 7, "V": 0.1}',
    "other types": '{"ts": 1709251200, "k": "7", "v": "0.1"}',
    "blank line": '\n{"ts": "2024-03-01", "k": 7, "v": 0.1}',
}


@pytest.mark.parametrize("odd", ODD_LINES.values(), ids=ODD_LINES)
def test_one_odd_line_among_many_regular_ones(tmp_path, odd):
    regular = f"{ODD_LINES['none']}\n" * 150
    path = write(tmp_path / "a.jsonl", f'{regular}{odd}\n{regular}{{"ts": "x"}}\n')
    found = read(path, dimensions=["k"], metrics=["sum(v)"])
    assert found.points == {("03-01 00:00", "7"): 30.1}
    assert [line for line, _ in found.rejects] == [302 + odd.count("\n")]


def test_a_row_of_words_is_not_taken_for_the_header(tmp_path):
    write(tmp_path / "2024-03-01.csv", "name,2022,2023\na,1,2\nb,none,none\nc,3,4\n")
    assert read(tmp_path / "%Y-%m-%d.csv", timestamp=None).points == {"03-01 00:00": 3}


def test_a_lone_record_with_a_list_in_it_is_one_row(tmp_path):
    write(tmp_path / "2024-03-01.json", '{"id": 1, "items": [{"a": 1}, {"a": 2}]}')
    assert read(tmp_path / "%Y-%m-%d.json", timestamp=None).points == {"03-01 00:00": 1}
