import datetime
import gzip
import io
import json
import threading

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollout.errors import UsageError
from rollout.problems.formats.arrow import arrow_rows, parquet_rows
from rollout.problems.values import cell_text
from tests.support.watched_file import WatchedFile

ROWS = [{"question": f"é {number}\nand?", "answer": number} for number in range(300)]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS).encode()


def essence(problems):
    return [(problem.id, problem.text, problem.gold) for problem in problems]


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


def arrow(writer):
    sink, table = io.BytesIO(), pa.Table.from_pylist(ROWS)
    with writer(sink, table.schema) as file:
        file.write_table(table, 200)
    return sink.getvalue()


def workbook(rows, change=lambda sheet: None):
    book, sink = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.create_sheet("empty")
    change(book.worksheets[0])
    book.save(sink)
    return sink.getvalue()


FILES = {
    "p.jsonl.zst": lambda: zstd(JSONL[:99]) + zstd(JSONL[99:]),
    "stream.arrow": lambda: arrow(pa.ipc.new_stream),
    "file.arrow": lambda: arrow(pa.ipc.new_file),
    "file.arrow.gz": lambda: gzip.compress(arrow(pa.ipc.new_file)),
    "p.xlsx": lambda: workbook([[], list(ROWS[0]), *(list(row.values()) for row in ROWS), []]),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_problems_or_none(load, name):
    content = FILES[name]()
    assert essence(load(content, name)) == essence(load(ROWS))
    with pytest.raises(UsageError, match=f"{name}: cannot be read"):
        load(content[:-40], name)


@pytest.mark.parametrize(
    ("writer", "read"),
    [
        (pa.ipc.new_stream, arrow_rows),
        (pa.ipc.new_file, arrow_rows),
        (pq.ParquetWriter, parquet_rows),
    ],
)
def test_no_thread_of_arrow_gets_a_python_object(writer, read):
    """One that lets go of it while Python exits aborts the process."""
    file = WatchedFile(arrow(writer))
    assert [row.values for row in read(file, "p")] == ROWS
    assert (file.threads, file.held) == ({threading.get_ident()}, 0)


@pytest.mark.parametrize(
    ("value", "form", "gold"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (1234.5, "#,##0.00", "1234.5"),
        (0.07, "0%", "7%"),
        (1 / 3, "# ?/?", "1/3"),
        (25, "000", "025"),
        (-7, "0;(0)", "-7"),
        (datetime.time(3, 45), "h:mm", "3:45"),
    ],
)
def test_a_gold_in_a_workbook(load, value, form, gold):
    rows = [["problem", "answer"], ["Q", value]]
    content = workbook(rows, lambda sheet: setattr(sheet["B2"], "number_format", form))
    assert load(content, "p.xlsx")[0].gold == gold


@pytest.mark.parametrize("value", [datetime.datetime(2026, 1, 2), 2.0**60, "#DIV/0!", "=1+1"])
def test_a_gold_that_a_workbook_lost(load, value):
    with pytest.raises(UsageError, match=r"row 2: .*spreadsheet"):
        load(workbook([["problem", "answer"], ["Q", value]]), "p.xlsx")


def test_a_merged_passage_belongs_to_each_row(load):
    rows = [["passage", "question"], ["P", "Q"], [None, "R"]]
    problems = load(workbook(rows, lambda sheet: sheet.merge_cells("A2:A3")), "p.xlsx")
    assert [problem.text for problem in problems] == ["P\n\nQ", "P\n\nR"]


def test_a_second_sheet_is_never_dropped_silently(load, caplog):
    def beside(cell):
        return workbook([["problem"], ["Q"]], lambda sheet: sheet.parent["empty"].append([cell]))

    assert [problem.text for problem in load(beside("Read me first."), "p.xlsx")] == ["Q"]
    assert 'read only the sheet "Sheet"' in caplog.text
    with pytest.raises(UsageError, match="several sheets"):
        load(beside("question"), "p.xlsx")


@pytest.mark.parametrize("end", ["B", "b", "B,"])
def test_a_csv_with_no_header(load, end):
    problems = load(f"Which one?,x,y,{end}\nR,y,x,{end}\n", "p.csv")
    assert [(p.text, p.gold) for p in problems] == [
        ("Which one?\n\nA. x\nB. y", "B"),
        ("R\n\nA. y\nB. x", "B"),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("```csv\nquestion\nQ\n```\n", "Markdown fence"),
        ("question,answer\nQ,1\nTotal,1\n", "row 3: .*totals"),
        ("question,A,B,C,answer\nQ,#NAME?,y,z,A\n", 'row 2: "A" .*failed formula'),
        ("question,A,B,C,answer\nQ,,y,z,A\n", "row 2: .*option that is empty"),
    ],
)
def test_what_is_no_problem_is_named(load, content, cause):
    with pytest.raises(UsageError, match=cause):
        load(content, "p.csv")


@pytest.mark.parametrize(
    "text",
    [
        *(r"\tan 1", r"Find \tan x.", r"2\tan(x)", r"x \neq 3", r"a\neq b", r"x \ne 0", r"x \to 0"),
        *(
            r"$\nu = 3$",
            r"$\tau$ and $A^\top$",
            r"$\neg p$",
            r"\rho + \beta",
            r"\bf x",
            r"\nabla f",
        ),
        *(
            r"\tan\theta",
            r"\nu",
            r"\tau + 1",
            r"\textbf{A}",
            r"x \notin S",
            r"\rightarrow",
            r"\bullet",
            r"\forall",
        ),
    ],
)
def test_a_command_with_one_backslash_is_restored(load, caplog, text):
    [problem] = load(f'{{"problem": "{text}", "answer": "{text}"}}')
    assert (problem.text, problem.gold, caplog.text) == (text, text, "")


@pytest.mark.parametrize(
    "text",
    [
        *("d) 4\ne) 5", "Let\nu = 3", "$$\nu = x^2\n$$", "x = 1\neq1 = x + 2", "1\tan apple"),
        *("x\to\tx", "It costs $5.\ni paid $6.", "if x:\n\tau = 1", "see\neq. 3", "a\nequal"),
    ],
)
def test_real_line_breaks_and_tabs_stay(text):
    assert cell_text(text) == text


def test_a_doubtful_command_is_reported(load, caplog):
    load(r'{"problem": "Let\nu = 2 + 2.", "answer": 4}')
    assert "write each backslash twice" in caplog.text


@pytest.mark.parametrize("text", [r"Find \nu if it is 2 + 2.", r"Find \nu.", r"E = h\nu"])
def test_a_likely_command_is_refused(load, text):
    with pytest.raises(UsageError, match="Greek letter"):
        load(f'{{"problem": "{text}", "answer": 4}}')


@given(st.text("\t\n\r\f\b\\$ anequo1"))
def test_restoring_only_spells_out_control_codes(text):
    def decoded(text):
        for control in "\t\n\r\f\b":
            text = text.replace(json.dumps(control)[1:-1], control)
        return "".join(text.split())

    assert decoded(cell_text(text)) == decoded(text)
