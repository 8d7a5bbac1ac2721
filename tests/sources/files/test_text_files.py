"""Delimited text and logs as their writers leave them."""

import gzip

import pytest

from tests.sources.files.kit import State, read, source, write
from tidegate.errors import ConfigError, SourceError
from tidegate.sources.files.formats import regular, splitting
from tidegate.sources.files.formats.quoting import grammar_of

DAY = "03-05 00:00"
SUMS = {"interval": "1d", "metrics": ["row_count", "sum(qty)"], "max_rejected": 0}
TABLE = "ts,item,qty\n2024-03-05,nut,10\n2024-03-05,bolt,20\n"


@pytest.fixture(params=["one block", "many blocks"])
def file(tmp_path, request):
    if request.param == "many blocks":
        request.getfixturevalue("tiny_blocks")
    return lambda text, name="a.csv": write(tmp_path / name, text)


def skips(found):
    return [(skip.kind, skip.line, skip.count) for skip in found.result.skipped]


def items(path, **settings):
    found = read(path, interval="1d", dimensions=["item"], max_rejected=0, **settings)
    return {item: count for (_, item), count in found.points.items()}


def csv(**settings):
    return {"format": {"type": "csv", **settings}}


@pytest.mark.parametrize("mark", ["\t", "|", ","])
@pytest.mark.parametrize("later", ['3/4"', "washer", '"open too'])
@pytest.mark.parametrize("between", [0, 300])
def test_a_stray_quote_swallows_no_row(file, mark, later, between):
    names = ['"big', *["nut"] * between, later, "nut"]
    text = "ts,item,qty\n" + "".join(f"2024-03-05,{name},1\n" for name in names)
    assert items(file(text.replace(",", mark))) == {'"big': 1, later: 1, "nut": between + 1}


def test_quotes_that_do_not_enclose_a_field_are_kept(file):
    rows = ['"Best" nut\t1', '"a\t2"', '"b, c"\t3', '"last\t4']
    path = file("ts\titem\tnote\n" + "".join(f"2024-03-05\t{row}\n" for row in rows))
    assert set(items(path)) == {'"Best" nut', '"a', "b, c", '"last'}
    assert '"b, c"' in items(path, **csv(quotes="none"))


def test_a_value_whose_lines_look_like_rows_needs_the_setting(file):
    path = file('ts,item\n2024-03-05,nut\n2024-03-05,"log:\n2024-03-05,stop"\n')
    assert skips(read(path)) == [("quote", 3, 1)]
    assert items(path, **csv(quotes="doubled")) == {"nut": 1, "log:\n2024-03-05,stop": 1}


def test_a_value_whose_lines_have_no_date_stays_whole(file):
    path = file('ts\titem\tn\n2024-03-05\t"1\t\n2\t\n3\tp"\t1\n')
    assert items(path) == {"1\t\n2\t\n3\tp": 1}


def test_a_number_beyond_the_header_is_only_a_reject(file):
    assert read(file("ts;\n;;9"), max_rejected=1).rejects == [(2, "it has 3 fields, not 1")]


ESCAPED = {
    "json": ([r'"{\"id\":7,\"ok\":true}"'], ['{"id":7,"ok":true}']),
    "at the end": ([r'"6\""', r'"8\""'], ['6"', '8"']),
    "after a path": ([r'"c:\\tmp"', r'"\"x\""', r"\N"], ["c:\\tmp", '"x"', None]),
    "delimiters": ([r"nut\, small", "bolt"], ["nut, small", "bolt"]),
    "not escapes": ([r'"c:\tmp\"', r'"a\\b"', r'"\""d"'], ["c:\\tmp\\", r"a\\b", r"\"d"]),
}


@pytest.mark.parametrize(("written", "meant"), ESCAPED.values(), ids=ESCAPED)
@pytest.mark.parametrize("row", ["2024-03-05,{},1\n", "2024-03-05,1,{}\n"])
def test_backslashes(file, written, meant, row):
    header = "ts,item,qty\n" if row.endswith("1\n") else "ts,qty,item\n"
    assert items(file(header + "".join(map(row.format, written)))) == dict.fromkeys(meant, 1)


def test_an_escaped_line_end_needs_the_setting(file):
    path = file("ts,item,qty\n" + "2024-03-05,a\\\nb,1\n" * 30)
    assert items(path, **csv(quotes="backslash")) == {"a\nb": 30}


HEADERLESS = {"timestamp": "column1", **SUMS, "metrics": ["row_count", "sum(column2)"]}


@pytest.mark.parametrize("narrow", [1, 3, 200])
def test_rows_with_no_header_may_widen(file, narrow):
    path = file("2024-03-05,1\n" * narrow + "2024-03-05,100,eu,7\n" * 12)
    assert read(path, **HEADERLESS).points == {DAY: (narrow + 12, narrow + 1200)}
    found = read(path, **HEADERLESS | {"metrics": ["sum(column4)"]})
    assert found.points == {DAY: 84}
    strict = read(path, **HEADERLESS | {"max_rejected": 1}, **csv(ragged=False))
    assert strict.result.rejected == 12


def test_rows_with_no_header_may_widen_again_and_again(file):
    path = file("2024-03-05,1\n2024-03-05,2\n2024-03-05,3,eu\n2024-03-05,4,eu,pin\n")
    assert read(path, **HEADERLESS).points == {DAY: (4, 10)}


def test_a_table_is_not_taken_for_the_title_of_a_tidier_header(file):
    path = file("ts,v\n" + "2024-03-05,1\n" * 3 + ",t,v\n7\n(\nv,ts,v2\n")
    assert read(path, metrics=["row_count", "sum(v)"], max_rejected=1).points == {DAY: (3, 3)}


def test_a_number_with_a_comma_does_not_widen_its_row(file):
    path = file("2024-03-05,900\n2024-03-05,1,200\n2024-03-05,5\n")
    found = read(path, **HEADERLESS | {"max_rejected": 1})
    assert (found.points, [line for line, _ in found.rejects]) == ({DAY: (2, 905)}, [2])
    assert read(path, **HEADERLESS, **csv(ragged=True)).points == {DAY: (3, 906)}


@pytest.mark.parametrize(
    "more",
    [
        "qty,ts,item\n5,2024-03-05,pin\n",
        '\nStock list\n"TS","Qty","Item"\n2024-03-05,5,pin\n',
        "ts,shop,item,qty\n2024-03-05,9,pin,5\n",
    ],
)
def test_a_later_header_names_the_rows_below_it(file, more):
    assert read(file(TABLE + more), **SUMS).points == {DAY: (3, 35)}


@pytest.mark.parametrize(
    "second",
    [
        "\nReturns\nts,item,refund\n" + "2024-03-05,nut,900\n" * 9,
        "\nts,refund\n" + "2024-03-05,900\n" * 9,
        ",,\nday,shop,refund\n2024-03-05,1,900\n",
        "\nshop,refund\nOslo,900\n",
    ],
)
def test_a_second_table_is_skipped_unless_it_is_asked_for(file, second):
    path = file(TABLE + second)
    found = read(path, **SUMS)
    assert (found.points, skips(found)[-1][0]) == ({DAY: (2, 30)}, "table")
    assert read(path, interval="1d").points == {DAY: 2}
    if "ts" in second:
        found = read(path, interval="1d", metrics=["max(refund)", "row_count"])
        assert (found.points, skips(found)[0][:2]) == ({DAY: (900, 9)}, ("table", 1))


def test_a_second_table_that_nothing_sets_off_is_rejected_by_name(file):
    path = file("ts,qty\n2024-03-05,1\nts,refund\n2024-03-05,900\n")
    with pytest.raises(SourceError, match=r"second table, from line 3. `header_line: 3`"):
        read(path, **SUMS)
    assert read(path, interval="1d", metrics=["sum(refund)"], header_line=3).points == {DAY: 900}


FOOTERS = [
    *("Total,,30", "Grand Total:,2 items,31", ",Summe,30", ",,30", "== EOF ==", "(2 rows)"),
    *("2 rows selected.", "TRAILER,2,30", "Exported by Ann on 2024-03-06,,"),
    '\nTotal,,30\n\n"Prices are net,\nand may change"\nSource: the till',
]


@pytest.mark.parametrize("footer", FOOTERS)
@pytest.mark.parametrize("end", ["", "\n", "\n,,\n"])
def test_a_footer_is_skipped_and_reported(file, footer, end):
    found = read(file(TABLE + footer + end), **SUMS)
    lines = footer.strip().count("\n") + 1
    assert found.points == {DAY: (2, 30)}
    assert skips(found) == [("footer", 4 + footer.startswith("\n"), lines)]


@pytest.mark.parametrize(
    "whole",
    [
        TABLE + '2024-03-05,"pin\nand more",5',
        "item,ts,qty\nnut,2024-03-05,1\nEnd mill with a long name,2024-03-05,5",
        "item,ts,qty\n#1,2024-03-05,1\n#20,2024-03-05,5",
        "ts\titem\tqty\n2024-03-05\tnut\t1\n2024-03-05\tTotal\t5",
    ],
)
def test_a_row_that_is_cut_off_is_no_footer(tmp_path, whole):
    start = whole.index("\n", whole.index("bolt" if "bolt" in whole else "2024")) + 2
    for end in range(start, len(whole) - 1):
        path = write(tmp_path / "a.csv.gz", gzip.compress(whole[:end].encode()))
        with pytest.raises(SourceError, match="is cut off"):
            read(path, max_rejected=1)


def test_a_footer_that_looks_like_a_row_needs_the_setting(file):
    path = file(TABLE + "9,2,30\n")
    with pytest.raises(SourceError, match="cannot be read"):
        read(path, **SUMS)
    assert read(path, **SUMS, **csv(footer_lines=1)).points == {DAY: (2, 30)}
    with pytest.raises(SourceError, match="type: csv, footer_lines: N"):
        read(file(TABLE + "T,2,30\n"), **SUMS)
    with pytest.raises(SourceError, match="'Total' in 'ts'"):
        read(file(TABLE + "Total,,30\n"), **SUMS, **csv(footer_lines=0))


def test_a_dump_that_ends_in_an_error_has_no_footer(file):
    with pytest.raises(SourceError, match="line 4"):
        read(file(TABLE + "ERROR: the connection was lost\n"), **SUMS)


@pytest.mark.parametrize(
    ("last", "settings", "expected"),
    [
        ("Total,30", {}, (2, 30)),
        (",30", {}, (2, 30)),
        ("Total,7", {}, (3, 37)),
        ("Total,30", {"where": "firm = 'Total'"}, (1, 30)),
    ],
)
def test_totals_among_rows_with_no_time(tmp_path, last, settings, expected):
    write(tmp_path / "2024-03-05.csv", f"firm,qty\nEsso,10\nShell,20\n{last}\n")
    found = read(tmp_path / "%F.csv", timestamp=None, **SUMS, **settings)
    assert found.points == {DAY: expected}


@pytest.mark.parametrize("odd", ["SW1A 1AA,London", "unknown,holiday", "none given,town"])
@pytest.mark.parametrize("end", ["\n", "\r\r\n"])
@pytest.mark.parametrize("below", [0, 3])
def test_a_row_of_words_is_neither_header_nor_footer(tmp_path, odd, end, below):
    rows = ["zip,town", *["10001,York"] * 4, odd, *["10001,York"] * below, ""]
    write(tmp_path / "2024-03-05.csv", end.join(rows))
    assert read(tmp_path / "%F.csv", timestamp=None, interval="1d").points == {DAY: 5 + below}


def test_subtotals_and_totals_on_top(file):
    text = "ts,item,qty\nTotal,,60\n" + "2024-03-05,nut,10\n2024-03-05,bolt,20\n,Subtotal,30\n" * 2
    found = read(file(text), **SUMS)
    assert found.points == {DAY: (4, 60)}
    assert skips(found) == [("totals", 2, 1), ("totals", 5, 1), ("footer", 8, 1)]


LOGS = {
    "balancer": ('h2 2024-03-05T09:00:00.5Z "GET /a,b" "Bot (x; y, z)" {}', "column2", "column5"),
    "server": (
        r'::1 - - [04/Mar/2024:23:30:00 -0100] "GET /\"a b\"" 200 {} "-" "A (b, c)"',
        "column4",
        "column7",
    ),
    "aligned": ("2024-03-05T09:00:00Z  GET {:>6} /a", "column1", "column3"),
}


@pytest.mark.parametrize(("line", "time", "size"), LOGS.values(), ids=LOGS)
def test_a_log_of_fields_between_spaces(file, line, time, size):
    path = file("".join(line.format(n) + "\n" for n in (5, 70, 300)), "a.log")
    settings = SUMS | {"timestamp": time, "metrics": ["row_count", f"sum({size})"]}
    assert read(path, **settings).points == {DAY: (3, 375)}
    if "  " not in line:
        assert read(path, delimiter=" ", **settings).points == {DAY: (3, 375)}


def test_a_time_with_a_space_in_it_stays_one_column(file):
    path = file("2024-03-05 09:30:00\n2024-03-05 09:40:00\n")
    assert read(path, timestamp="column1").points == {"03-05 09:00": 2}


def test_each_line_of_a_log_counts_where_no_column_is_needed(tmp_path):
    write(tmp_path / "2024-03-05.log", "2024-03-05 09:00:00,120 up\n2024-03-05 09:01:00,007 a b\n")
    assert read(tmp_path / "%F.log", timestamp=None, interval="1d").points == {DAY: 2}


@pytest.mark.parametrize("mark", [" ", "\t"])
def test_a_w3c_log_is_named_by_its_latest_fields_line(file, mark):
    def part(names, row):
        rows = f"{row}\n".replace(" ", mark) * 3
        return f"#Software: A server 1.0\n#Date: 2024-03-05 00:00:00\n#Fields: {names}\n{rows}"

    text = part("date time cs(Agent) sc-bytes", "2024-03-05 09:00:00 a,b;c 10")
    text += part("sc-bytes date time", "200 2024-03-05 10:00:00") + "#Remark: closed\n"
    path, settings = file(text, "a.log"), SUMS | {"metrics": ["row_count", "sum(sc-bytes)"]}
    assert read(path, timestamp="date", **settings).points == {DAY: (6, 630)}


def test_a_w3c_log_still_has_numbered_columns(file):
    path = file("#Fields: date n\n2024-03-05\t4\n", "a.log")
    assert read(path, **HEADERLESS).points == {DAY: (1, 4)}


def test_a_folder_of_logs(tmp_path):
    write(tmp_path / "README.txt", "These are logs.\n")
    for name in ("a.log", "a.log.1", "b.txt"):
        write(tmp_path / name, TABLE)
    write(tmp_path / "a.log.2.gz", gzip.compress(TABLE.encode()))
    found = read(tmp_path, **SUMS)
    assert found.points == {DAY: (8, 120)}
    assert [skip.file for skip in found.result.skipped] == [str(tmp_path / "README.txt")]


@pytest.mark.parametrize("pattern", ["", "%F"])
def test_a_log_beside_other_files_is_never_data(tmp_path, pattern):
    state, export = State(), write(tmp_path / "2024-03-05/a.csv", TABLE)
    for day in (5, 6):
        write(tmp_path / f"2024-03-0{day}/job.log", TABLE.replace("05", f"0{day}"))
    assert read(tmp_path / pattern, "2024-03-06", "2024-03-07", **SUMS).points == {}
    found = read(tmp_path / pattern, state=state, **SUMS)
    assert (found.points, skips(found)) == ({DAY: (2, 30)}, [("file", 0, 2)])
    export.unlink()
    assert read(tmp_path / pattern, state=state, **SUMS).points == {}


def test_names_that_differ_only_in_case(tmp_path):
    write(tmp_path / "a.csv", "ts,Env,env,N,n\n2024-03-05,Prod,eu,1,20\n")
    write(tmp_path / "b.csv", "ts,env,N,n\n2024-03-05,us,3,40\n")
    settings = {"interval": "1d", "dimensions": ["Env", "env"], "totals": False}
    found = read(tmp_path, metrics=["sum(N)", "median(n)"], **settings)
    assert found.points == {(DAY, "Prod", "eu"): (1, 20), (DAY, None, "us"): (3, 40)}
    assert read(tmp_path, interval="1d", where="n > 30").points == {DAY: 1}
    with pytest.raises(ConfigError, match="where: SQL cannot tell 'N' from 'n'"):
        read(tmp_path, where="n > 30 and N < 5")
    with source(tmp_path / "b.csv", **settings) as opened, pytest.raises(ConfigError, match="Env"):
        opened.check()


@pytest.mark.parametrize("item", ["nut", '"nut, big"', '"two\nlines"', '5" nut'])
def test_a_title_and_a_footer_leave_the_rows_to_arrow(tmp_path, monkeypatch, item):
    by_hand, parse, blocks = [], regular.parse, []
    monkeypatch.setattr(splitting.Splitter, "record", lambda *given: by_hand.append(given))
    monkeypatch.setattr(regular, "parse", lambda *given: blocks.append(given) or parse(*given))
    text = "Stock\n\nts,item,qty\n" + f"2024-03-05,{item},1\n" * 500 + "Total,,500\n"
    assert read(write(tmp_path / "a.csv", text), **SUMS).points == {DAY: (500, 500)}
    assert (len(blocks), by_hand) == (1, [])


@pytest.mark.parametrize("quotes", ["doubled", "backslash"])
def test_a_fault_in_quoting_is_found_at_the_start_of_its_row(quotes):
    assert grammar_of(",", quotes).first_fault('a,b\n"c\nd",e,"f"g\n') == len("a,b\n")
