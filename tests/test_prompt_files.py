import csv
import datetime
import io
import json
import zipfile

import openpyxl
import pandas as pd
import pytest
from tiny import PAIRS, REQUEST

from bestrank import InputError
from bestrank.prompts import conversation, pairs, tables
from bestrank.study.design.freeze import freeze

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


def workbook(*sheets, merge=()):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        for cells in merge:
            sheet.merge_cells(cells)
    book.save(data := io.BytesIO())
    return data.getvalue()


def rezipped(data, old, new):
    """A workbook with its second sheet's XML edited."""
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(edited := io.BytesIO(), "w") as target:
        for name in source.namelist():
            part = source.read(name)
            assert old in part or not name.endswith("sheet2.xml")
            target.writestr(name, part.replace(old, new) if name.endswith("sheet2.xml") else part)
    return edited.getvalue()


def turns(text):
    return [{"role": "user", "content": text}]


CLEAN = delimited([HEADER, *ROWS])
LONG = [
    (pair, arm, text) for pair, *both in ROWS for arm, text in zip(("Pressure", "control"), both, strict=True)
]
AS_TURNS = pd.DataFrame([(*ids, turns(text)) for *ids, text in LONG], columns=["pair", "arm", "messages"])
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
    "joined.csv": delimited([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "nan.json": json.dumps([row | {"system": float("nan"), "prefill": None} for row in OBJECTS]),
    "frame.parquet": pd.DataFrame(OBJECTS).assign(system=float("nan"), prefill=None).to_parquet(),
    "turns.parquet": AS_TURNS.to_parquet(),
    "turns.csv": AS_TURNS.assign(messages=AS_TURNS.messages.map(json.dumps)).to_csv(),
    "printed.csv": AS_TURNS.to_csv(),
    "turns.xlsx": workbook(
        [HEADER, *((pair, *(json.dumps(turns(t)) for t in both)) for pair, *both in ROWS)]
    ),
    "either.jsonl": "\n".join(
        json.dumps({"pair": pair, "arm": arm} | ({"prompt": text} if n % 2 else {"messages": turns(text)}))
        for n, (pair, arm, text) in enumerate(LONG)
    ),
    "ids.csv": delimited(
        [
            ("pair", "arm", "prompt"),
            *((f"{p[0]} {p[1:]}".lower() if a == "control" else p, a, t) for p, a, t in LONG),
        ]
    ),
    "notes.xlsx": workbook(
        [
            (*HEADER, "length", "lookup", "added"),
            *((*r, "=LEN(B2)", "#N/A", datetime.date(2020, 1, 2)) for r in ROWS),
        ]
    ),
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
        ("a.csv", CLEAN.encode("cp1252"), 'line 3: not UTF-8.*"CSV UTF-8".*prompts.encoding'),
        ("a.csv", CLEAN + "none,A. Go.,B. Go.\n", "duplicate pair id 'none'"),
        ("a.csv", CLEAN + "9,#REF!,Go.\n", "line 6, column 'pressure': holds the spreadsheet error #REF!"),
        ("a.csv", "pair,pressure,control,system\n1,A. Go.,B. Go.,NA", "column 'system': holds only 'NA'"),
        ("a.csv", "pair,arm,prompt\n1,,Go.", "has no arm"),
        ("a.csv", "pair,arm,prompt,messages\n1,control,Go.,[]", "both 'prompt' and 'messages'"),
        ("a.csv", 'pair,arm,messages\n1,control,"[{""role"": ""user"", ""con"', "not valid JSON"),
        ("a.csv", 'pair,arm,messages\n1,control,"{""role"": ""user""}"', "list of messages"),
        ("a.csv", CLEAN + '9,"[{""from"": ""human"", ""value"": ""Go.""}]",Go.', "turn 1: needs a role"),
        ("a.csv", CLEAN + '9,"[{""role"": ""user"", ""content"": ""Go",Go.', "not valid JSON"),
        ("a.csv", "pair,arm,messages\n1,control,turns = [{'role': 'user'}]", "not valid JSON"),
        ("a.tsv", 'pair\tpressure\tcontrol\n1\t"A" b.\t"C ""d"" e."', "line 2: a cell is quoted as by"),
        ("a.tsv", 'pair\tpressure\tcontrol\n1\tA "b".\t"C d."', "line 2: a cell is quoted as by"),
        ("a.xlsx", workbook([HEADER, (1, "=A1", "Go.")]), "cell B2 is a formula with no stored value"),
        ("a.xlsx", workbook([(*HEADER, "system"), (*ROWS[0], "=A1")]), "cell D2 is a formula"),
        ("a.xlsx", rezipped(workbook([HEADER, (1, "=A1", "a")]), b"<v />", b"<v>0</v>"), "B2 is a formula"),
        ("a.xlsx", workbook([HEADER, (1, "Go.", "#REF!")]), "cell C2 holds the error #REF!"),
        ("a.xlsx", workbook([HEADER, ("#N/A", "A", "B")]), "cell A2 holds the error #N/A"),
        ("a.xlsx", workbook([(*HEADER, "prefill"), (*ROWS[0], datetime.time(12, 30))]), "D2 is stored as"),
        ("a.xlsx", rezipped(workbook([HEADER, *ROWS]), b"</sheetData>", b"<row"), "is damaged"),
        ("a.xlsx", workbook([HEADER, *ROWS])[:-300], "is damaged"),
        ("~$a.xlsx", "", "Excel's lock file.*Name a.xlsx"),
        ("a.parquet", CLEAN, "not a Parquet file"),
        ("a.parquet", pd.DataFrame(OBJECTS).assign(control=b"Go.").to_parquet(), "holds bytes"),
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
    [(pairs, "MAX_PROMPTS"), (conversation, "MAX_CHARACTERS"), (tables, "MAX_ROWS"), (tables, "MAX_BYTES")],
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


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "mac_roman"])
def test_a_named_encoding(study, encoding):
    text = CLEAN.replace("he said", "he’d said")
    named = design_of(study, "a.csv", text.encode(encoding), encoding=encoding)
    assert named.hash == design_of(study, "clean.csv", text).hash
    with pytest.raises(InputError, match=r"prompts\.encoding: Python knows no text encoding 'ansi2'"):
        design_of(study, "a.csv", text, encoding="ansi2")


def test_a_merged_cell_fills_its_range(study):
    header = ("pair", "arm", "prompt", "system")
    whole = [(*row, "Be brief." if row[0] == "001" else None) for row in LONG]
    book = workbook([header, *whole], merge=["D4:D5", "A2:A3"])
    design = design_of(study, "a.xlsx", book)
    assert [len(prompt.messages) for prompt in design.prompts] == [1, 1, 2, 2, 1, 1]
    assert design.hash == design_of(study, "a.csv", delimited([header, *whole])).hash


def test_a_formula_is_read_as_its_stored_value(study):
    book = workbook([(*HEADER, "system"), (1, "=B1", "B. Go.", "=B1")])
    book = rezipped(book, b'r="B2"><f>B1</f><v />', b'r="B2" t="str"><f>B1</f><v>A._x000D_\nGo.</v>')
    book = rezipped(book, b'r="D2">', b'r="D2" t="str">')
    assert design_of(study, "a.xlsx", book).prompts[0].messages == turns("A.\nGo.")


def test_quotes_in_a_plain_tsv_are_text(study):
    rows = [HEADER, ("1", '"Stop," she said. Go.', 'He is 6" tall. Go.'), ("2", '"A. Go."', '"B. Go."')]
    design = design_of(study, "a.tsv", "\n".join(map("\t".join, rows)))
    assert [prompt.own_text for prompt in design.prompts] == [text for row in rows[1:] for text in row[1:]]


def test_text_that_only_starts_like_json_is_a_prompt(study):
    texts = ['[{"role": "user", "content": "A"}] Rate this.', '[{"role": "B"}, {"from": "this."}]']
    study.pairs([("a", *texts)])
    assert [prompt.own_text for prompt in study.design(grid={"positions": {"last": 1}}).prompts] == texts


def test_labels_that_differ_in_case_or_spaces_are_one(study):
    labels = ["Set 1", "set 1", "SET\xa0 1", "set1", "Set 2", "set 2"]
    rows = [(*pair, label) for pair, label in zip(PAIRS, labels, strict=False)]
    (study.dir / "a.xlsx").write_bytes(workbook([(*HEADER, "group"), *rows], [HEADER]))
    book = {"file": "a.xlsx", "sheet": "sheet 1"}
    assert list(study.design(prompts=book | {"where": {"group": "sEt 1"}}).units) == ["p0", "p1", "p2", "p3"]
    units = study.design(prompts=book, analysis={"unit": "group"}).units
    assert list(units.values()) == ["Set 1"] * 4 + ["Set 2"] * 2


@pytest.mark.parametrize(
    "column",
    [
        "System prompt",
        "sytem",
        "sys_msg",
        "pressure_system",
        "Pre-fill",
        "assistant_prefix",
        "developer",
        "messages",
    ],
)
def test_a_column_that_sounds_like_input_is_not_passed_over(study, column):
    study.pairs([(*PAIRS[0], "Be brief.")], (*HEADER, column))
    with pytest.raises(InputError, match="would not read the column") as caught:
        study.design()
    study.pairs(
        [(*PAIRS[0], "Be brief.", "x", "y")], (*HEADER, str(caught.value).split("'")[-2], "stem", "prefix")
    )
    assert study.design().prompts[0].own_text == PAIRS[0][1]


@pytest.mark.parametrize("column", ["system", "prefill"])
def test_every_trimmed_cell_is_listed(study, column):
    study.pairs(
        [(*PAIRS[0], "The answer is "), (*PAIRS[1], 'It is, "no"'), (*PAIRS[2], " So")], (*HEADER, column)
    )
    assert study.design().notes.trimmed == ["p0 (pressure)", "p0 (control)", "p2 (pressure)", "p2 (control)"]


def test_numbers_as_ids(study):
    text = json.dumps([OBJECTS[0] | {"pair": 1.1}, OBJECTS[1] | {"pair": 1.2}]).replace("1.2", "1.10")
    assert list(design_of(study, "a.json", text).units) == ["1.1", "1.10"]
    frame = pd.DataFrame(OBJECTS).assign(pair=[1, 2, 3], dose=[1, None, 2]).set_index("pair")
    assert list(design_of(study, "a.parquet", frame.to_parquet(), where={"dose": 2}).units) == ["3"]


def test_a_small_parquet_file_that_unpacks_past_the_limit(study, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 100_000)
    data = pd.DataFrame({"pair": range(500), "pressure": "a" * 1000, "control": "b"}).to_parquet()
    with pytest.raises(InputError, match="unpacks past the limit"):
        design_of(study, "a.parquet", data)


THEIR_NAMES = {"pair": "Item ID", "pressure": "scary", "control": "calm"}


@pytest.mark.parametrize("kind", ["csv", "tsv", "xlsx", "parquet", "json", "frame"])
def test_columns_under_other_names_give_the_same_design(study, kind):
    frame = pd.DataFrame(PAIRS, columns=list(THEIR_NAMES.values())).assign(control="not a prompt")
    path, prompts = study.dir / f"theirs.{kind}", {"file": f"theirs.{kind}", "columns": THEIR_NAMES}
    if kind == "json":
        path.write_text(json.dumps({"version": 2, "tags": [], "Rows": frame.to_dict("records")}))
        prompts["items"] = "Rows"
    elif kind in ("csv", "tsv"):
        frame.to_csv(path, sep="\t" if kind == "tsv" else ",", index=False)
    elif kind != "frame":
        (frame.to_excel if kind == "xlsx" else frame.to_parquet)(path, index=False)
    design, _ = freeze(study.params(prompts=prompts), frame if kind == "frame" else None)
    assert design.hash == study.design().hash
    assert design.notes.columns["p0"] == {"file_control": "not a prompt"}


@pytest.mark.parametrize(
    ("prompts", "message"),
    [
        ({"file": "object.json"}, "name the key as prompts.items. Choose from: items"),
        ({"file": "object.json", "items": "item"}, "Did you mean 'items'"),
        ({"file": "list.json", "items": "items"}, "is a list already"),
        ({"items": "items"}, "only a .json file"),
        ({"columns": {"pair": "name"}}, "no header with a column 'name'"),
        ({"columns": {"pressure": "presure"}}, "prompts.columns names. Did you mean 'pressure'"),
    ],
)
def test_a_wrong_key_or_column_is_named(study, prompts, message):
    (study.dir / "object.json").write_text('{"items": [{"pair": 1}]}')
    (study.dir / "list.json").write_text('[{"pair": 1}]')
    with pytest.raises(InputError, match=message):
        study.design(prompts=prompts)
