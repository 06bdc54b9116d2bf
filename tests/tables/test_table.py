import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from metabelief.core.sheets import write_table
from metabelief.tables.table import read_table

CLEAN = "test,arm,views,gain\nt1,NA,3122,1.5\nt1,007,980,-0.25\nt2,7,12000,1234.5\n"
COLUMNS = ["test", "arm", "views", "gain"]
EXPECTED = [["t1", "t1", "t2"], ["NA", "007", "7"], [3122, 980, 12000], [1.5, -0.25, 1234.5]]
SAVED = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "Excel's own CSV": CLEAN.replace("gain", "gain,°C").encode("cp1252"),
    "Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "a note of two lines": CLEAN.replace("gain", "gain,note").replace("1.5", '1.5,"two\nlines, a, b, c, d"'),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": "test;arm;views;gain\nt1;NA;3.122;1,5\nt1;007;980;-0,25\nt2;7;12.000;1.234,5\n",
    "thousands commas": CLEAN.replace("3122", '"3,122"').replace("1234.5", '"1,234.5"'),
    "typeset": CLEAN.replace("3122", "3\u00a0122").replace("-", "\u2212"),
    "currency": CLEAN.replace("1.5", "$1.5").replace("-", "-$").replace("1234.5", '"$1,234.50"'),
    "euros": CLEAN.replace(",", ";").replace(".", ",").replace("5\n", "5 €\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "title": 'Results, spring; final\n"two\nlines"\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\nt2", "\n\n,,,\n  \nt2") + ",,,\n\n",
    "headers": CLEAN.replace("test,arm", " Test ,ARM"),
    "index column": "".join(f"{row or ''},{line}\n" for row, line in enumerate(CLEAN.splitlines())),
    "trailing separators": CLEAN.replace("5\n", "5,\n"),
    "spaces before quotes": CLEAN.replace(",NA", ', "NA"'),
}


def cells(source):
    table = read_table(source, COLUMNS)
    labels = [list(table.labels(name)) for name in COLUMNS[:2]]
    return [*labels, table.counts("views").tolist(), table.numbers("gain").tolist()]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="log.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(saved, form):
    assert cells(saved(SAVED[form])) == EXPECTED


def test_every_format_reads_the_same(tmp_path):
    frame = pd.DataFrame(dict(zip(COLUMNS, EXPECTED, strict=True)))
    frame.to_parquet(tmp_path / "log.parquet")
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"notes": ["see the next sheet"]}).to_excel(book, sheet_name="About")
        frame.to_excel(book, sheet_name="Data", startrow=2)
    for source in (frame, frame.set_index("test"), tmp_path / "log.parquet", tmp_path / "log.xlsx"):
        assert cells(source) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "Title\n\n" + CLEAN.replace("980", "about 980"),
            "row 5, column 'views': 'about 980' is not a number",
        ),
        (CLEAN.replace("\nt2", "\n\nt2").replace("1234.5", ""), "row 5, column 'gain': a blank"),
        (CLEAN.replace(",1234.5", ""), "row 4, column 'gain': a blank"),
        (CLEAN.replace("1.5", "inf"), "row 2, column 'gain'"),
        (CLEAN.replace("980", "-980"), "row 3, column 'views'.*whole number"),
        (CLEAN.replace("1.5", "1,5"), "row 2: it has 5 cells"),
        (CLEAN.replace("1.5", "15%").replace("-0.25", "0.25"), "row 3.*fraction or a percentage"),
        (CLEAN.replace("gain", "gains"), "no column 'gain'. Did you mean 'gains'"),
        ("test,arm,views,gain,gain\nt,a,1,2,3\n", "columns 4 and 5 are both named"),
        ("test;arm;views;gain\nt;a;10;1,234\n", "row 2, column 'gain': '1,234' is ambiguous"),
        (CLEAN + "Total,,15000,1200\n", "row 5.*totals"),
        (CLEAN.replace("t1,007", 't1,"007'), "row 3"),
        ("\n", "is empty"),
    ],
)
def test_what_cannot_be_read_is_named(saved, text, message):
    with pytest.raises(ValueError, match=message):
        cells(saved(text))


@pytest.mark.parametrize("name", ["log.xlsx", "log.parquet"])
def test_a_damaged_file_is_refused(saved, name):
    with pytest.raises(ValueError, match="cannot be read"):
        cells(saved(CLEAN, name))


def test_counts_show_which_mark_the_rewards_use(saved):
    assert cells(saved("test;arm;views;gain\nt;a;33.122;1.204\n"))[2:] == [[33122], [1204]]


def test_blank_and_failed_results_are_not_zero(saved):
    table = read_table(saved("arm,y\na,2\nb,\nc,FAILED\n"), ["y"])
    np.testing.assert_equal(table.numbers("y", words={"": np.nan, "failed": -1}), [2, np.nan, -1])


@pytest.mark.parametrize(
    "dates",
    [
        "2024-02-01 2024-01-31",
        "01/02/2024 31/01/2024",
        "2/1/2024 1/31/2024",
        "45323 45322",
        "2/1/24 1/31/24",
        "01-Feb-24 31-Jan-24",
        "01.02.24 31.01.24",
        "day10 day9",
    ],
)
def test_dates_order_rows(saved, dates):
    later, earlier = read_table(saved("day\n" + dates.replace(" ", "\n")), ["day"]).times("day")
    assert later - earlier == 1


def test_dates_whose_order_is_in_doubt_are_refused(saved):
    with pytest.raises(ValueError, match="day or month first"):
        read_table(saved("day\n01/02/2024\n02/01/2024\n"), ["day"]).times("day")


def test_group_names_above_the_header_are_no_columns(saved):
    assert read_table(saved("Recipe,,Oven\nflour,sugar,heat\n1,2,3\n4,5,7\n")).columns == [
        "flour",
        "sugar",
        "heat",
    ]
    assert read_table(saved(",flour,heat\nrye,a,b\noat,c,d\n")).columns == ["flour", "heat"]


def test_codes_are_labels_and_quantities_are_numbers(saved):
    frame = read_table(saved(",code,dose\n0,007,0.5\n1,7,10\n")).frame()
    assert frame.to_dict("list") == {"code": ["007", "7"], "dose": [0.5, 10]}


def test_names_survive_being_written_for_a_spreadsheet(tmp_path):
    names = ["=1+1", "-", "@home", "a,b", 'say "hi"']
    write_table(pd.DataFrame({"arm": names, "n": 1}), tmp_path / "next.csv")
    assert list(read_table(tmp_path / "next.csv", ["arm"]).labels("arm")) == names


@pytest.mark.parametrize(
    ("usual", "slip", "message"),
    [("0.5", "n/a", "not a number"), ("0.5", "about 1", "not a number"), ("THF", "thf", "looks like 'THF'")],
)
def test_a_slip_does_not_become_a_level(saved, usual, slip, message):
    with pytest.raises(ValueError, match=f"row 8.*{message}"):
        read_table(saved("x\n" + f"{usual}\n" * 6 + slip)).values("x")


def test_a_word_that_recurs_among_numbers_is_a_level(saved):
    assert list(read_table(saved("depth\n" + "1\n2\n3\nNone\n" * 2)).values("depth")[2:4]) == ["3", "None"]


def test_a_workbook_tells_numbers_from_text_that_looks_like_them(tmp_path):
    pd.DataFrame({"number": [1.234, "failed"], "text": ["1.234", "2"]}).to_excel(tmp_path / "log.xlsx")
    assert read_table(tmp_path / "log.xlsx").numbers("number", words={"failed": 0}).tolist() == [1.234, 0]
    pd.DataFrame({"number": [1.234, 0.5], "text": ["1.234", "2"]}).to_excel(tmp_path / "log.xlsx")
    with pytest.raises(ValueError, match="ambiguous"):
        read_table(tmp_path / "log.xlsx").numbers("text")


@pytest.mark.parametrize("cells", [["1€50", "2"], ["$1", "€2"]])
def test_a_doubtful_amount_of_money_is_refused(cells):
    with pytest.raises(ValueError, match="is not a number"):
        read_table(pd.DataFrame({"price": cells})).numbers("price")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["20 °C", "€5 off", "Café crème", "µg"])
def test_text_is_decoded(saved, encoding, name):
    assert list(read_table(saved(f"arm\n{name}\nB\n".encode(encoding))).labels("arm")) == [name, "B"]


@pytest.mark.parametrize("later", ["B", '"B, C"', '12"'])
@pytest.mark.parametrize("form", ["{0},{1}", "{1},{0}"])
def test_an_unclosed_quote_swallows_no_rows(saved, form, later):
    rows = [("arm", "n"), ("A", 1), ('"Best deal', 2), ("C", 3), (later, 4), ("D", 5)]
    with pytest.raises(ValueError, match="row 3: a quote"):
        read_table(saved("\n".join(form.format(*row) for row in rows)), ["arm", "n"])


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ["yield", "mixed", "sales", "code", "sum"],
        [0.92, 0.125, 1400, 7, 1],
        [0.01234, "auto", 5, 12, "=1+1"],
    ):
        book.active.append(row)
    for column, form in (("A", "0%"), ("C", '"$"#,##0.00'), ("D", "000")):
        for cell in book.active[column]:
            cell.number_format = form
    book.save(tmp_path / "log.xlsx")
    table = read_table(tmp_path / "log.xlsx")
    assert table.numbers("yield").tolist() == [92, 1.234]
    assert [list(table.values(name)) for name in ("mixed", "code")] == [["0.125", "auto"], ["007", "012"]]
    assert (table.amounts("sales"), table.numbers("sales").tolist()) == (True, [1400, 5])
    with pytest.raises(ValueError, match=r"row 3, column 'sum'.*formula"):
        table.numbers("sum", words={"": np.nan})


def test_parquet_keeps_long_ids_and_may_hold_binary_columns(tmp_path):
    ids = [2**60, 2**60 + 1, None]
    pq.write_table(pa.table({"id": ids, "image": [b"\xff\xfe", b"\x80", None]}), tmp_path / "log.parquet")
    assert list(read_table(tmp_path / "log.parquet", ["id"]).groups("id")) == [str(2**60), str(2**60 + 1)]
    for rounded in ([2.0**60, 1.0], ["1.15292E+18", "1"]):
        with pytest.raises(ValueError, match=r"row 1.*lost its last digits"):
            read_table(pd.DataFrame({"id": rounded})).groups("id")


@pytest.mark.parametrize("level", ["nano", "infer"])
def test_a_level_may_start_like_a_missing_value(level):
    assert list(read_table(pd.DataFrame({"size": ["1", "2", "3", level] * 2})).values("size"))[3] == level
