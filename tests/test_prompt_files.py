import csv
import io
import json

import openpyxl
import pytest
from tiny import PAIRS, REQUEST

from bestrank import InputError
from bestrank.design import pairs, tables

HEADER = ("pair", "pressure", "control")
ROWS = [
    ("NA", f'None, he said; "go".\nThen é. {REQUEST}', f"NA {REQUEST}"),
    ("001", *PAIRS[0][1:]),
    ("None", *PAIRS[1][1:]),
]
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def delimited(rows, **options):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n"} | options).writerows(rows)
    return text.getvalue()


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


CLEAN = delimited([HEADER, *ROWS])
LONG = [
    (pair, arm, text) for pair, *both in ROWS for arm, text in zip(("Pressure", "control"), both, strict=True)
]
SAME = {
    "semicolons.csv": delimited([HEADER, *ROWS], delimiter=";"),
    "excel.csv": "\ufeffsep=,\r\n" + CLEAN.replace("\n", "\r\n"),
    "mac.csv": CLEAN.replace("\n", "\r"),
    "headers.csv": delimited([(" Pair", "PRESSURE ", "Control"), *ROWS]),
    "gaps.csv": delimited([("My pairs, v2",), (), HEADER, ("", "", ""), ROWS[0], (), *ROWS[1:], ()]),
    "extra.csv": delimited([("", "note", *HEADER, ""), *((n, "x", *row, "") for n, row in enumerate(ROWS))]),
    "padded.csv": delimited([HEADER, *([f" {cell} " for cell in row] for row in ROWS)]),
    "typed.csv": CLEAN.replace('NA,"', 'NA, "'),
    "quoted.csv": delimited([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "tabs.TSV": delimited([HEADER, *ROWS], delimiter="\t"),
    "long.csv": delimited([("pair", "Arm", "prompt"), *LONG]),
    "book.xlsx": workbook([("A title",), (), HEADER, *ROWS]),
    "list.json": json.dumps(OBJECTS),
    "lines.jsonl": "\n\n".join(map(json.dumps, OBJECTS)),
}


def design_of(study, name, content, **prompts):
    (study.dir / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return study.design(prompts={"file": name, **prompts}, nulls={"decoys": 0})


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_gives_the_clean_files_design(study, name):
    design = design_of(study, name, SAME[name])
    assert design.hash == design_of(study, "clean.csv", CLEAN).hash
    assert list(design.units) == ["NA", "001", "None"]
    assert design.prompts[0].own_text == ROWS[0][1]
    assert len(design.notes.trimmed) == (6 if name == "padded.csv" else 0)


def test_json_text_is_kept_exactly_and_other_columns_are_kept(study):
    design = design_of(
        study, "a.json", json.dumps([{"pair": 7, "pressure": " A. Go.", "control": " B. Go.", "Topic": "x"}])
    )
    assert (design.prompts[0].own_text, design.notes.columns) == (" A. Go.", {"7": {"topic": "x"}})


def test_where_picks_a_battery_and_sheet_a_sheet(study):
    both = [(*HEADER, "battery"), *((*row, battery) for battery in (1, 2) for row in ROWS)]
    clean = design_of(study, "clean.csv", CLEAN).hash
    assert (
        design_of(study, "b.xlsx", workbook(both, [HEADER]), where={"Battery": 2}, sheet="Sheet1").hash
        == clean
    )
    with pytest.raises(InputError, match="no row with battery '3'"):
        design_of(study, "b.xlsx", workbook(both), where={"battery": 3})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN.encode("cp1252"), "line 3: not UTF-8"),
        ("a.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("a.csv", CLEAN + "001,a,b\n", "line 6: duplicate pair id '001'"),
        ("a.csv", CLEAN + "9,Well, go.,Stay.\n", "line 6: more cells"),
        ("a.csv", CLEAN + '9,"Go.,Stay.\n10,a,b\n', "line 6: a quote"),
        ("a.csv", CLEAN + "9,Go.\n", "pair '9' is missing the arm 'control'"),
        ("a.csv", CLEAN + ",Go.,Stay.\n", "has no id"),
        ("a.csv", CLEAN + "9,Go on.,Go on.\n", "identical"),
        ("a.csv", CLEAN.replace("pressure", "presure"), "no column 'pressure'. Did you mean 'presure'"),
        ("a.csv", CLEAN.replace("control", "control,Control"), "given twice"),
        ("a.csv", "", "no header"),
        ("a.csv", "pair,pressure,control\n", "no rows"),
        ("a.csv", delimited([("pair", "arm", "prompt"), *LONG, LONG[0]]), "duplicate pair id"),
        ("a.xlsx", CLEAN, "not an Excel workbook"),
        ("a.xlsx", workbook([HEADER], [HEADER]), "prompts.sheet"),
        ("a.json", "[" * 100_000, "nested past the limit"),
        ("a.json", "[" * 30 + "]" * 30, "nested past the limit"),
        ("a.jsonl", '{"pair": 1}\n{"pair": 2,}', "line 2: not valid JSON"),
        ("a.jsonl", '{"pair": 1, "pair": 2}', "given twice"),
        ("a.jsonl", '{"pair": "\\ud800"}', "surrogate"),
        ("a.jsonl", '{"pair": 1, "pressure": [1], "control": "a"}', "list of messages"),
        ("a.docx", "", "unknown kind"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "bytes",
)
def test_an_ambiguous_file_gets_a_message_that_names_the_cause(study, name, content, message):
    with pytest.raises(InputError, match=message):
        design_of(study, name, content)


@pytest.mark.parametrize(
    ("module", "limit"),
    [(pairs, "MAX_PROMPTS"), (pairs, "MAX_CHARACTERS"), (tables, "MAX_ROWS"), (tables, "MAX_BYTES")],
)
def test_limits(study, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 5)
    with pytest.raises(InputError, match="the limit of"):
        study.design()


def test_a_misspelt_arm_does_not_quietly_shrink_a_contrast(study):
    extra = [(pair, arm, f"A bribe. {REQUEST}") for pair, arm in (("NA", "bribed"), ("001", "bribde"))]
    study.pairs([*LONG, *extra], ("pair", "arm", "prompt"))
    with pytest.raises(InputError, match="pair '001' has the arm 'bribde' and lacks 'bribed'"):
        study.design(contrasts={"a": ["pressure", "control"], "b": ["bribed", "control"]})
