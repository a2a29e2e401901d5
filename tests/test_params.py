import shutil

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from bestrank import InputError, open_run
from bestrank.study.design.params_file import read_params

BASE = "name: x\nmodel: {name: m}\nprompts: {file: p.csv}\n"
PROBES = "probes: {a: [cat]}\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "p.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_params(tmp_path / "p.yaml")

    return read


def test_probes_are_the_text_that_was_typed(read):
    params = read(
        BASE + "probes:\n  no: [no, yes, on, null, 007, 1e5, ~]\necho_allowed: [null]\nnulls: {seed: 010}"
    )
    assert [probe.word for probe in params.probes["no"].words] == [
        "no",
        "yes",
        "on",
        "null",
        "007",
        "1e5",
        "~",
    ]
    assert (params.echo_allowed, params.nulls.seed, params.analysis.primary) == (["null"], 10, "no")


def test_a_lexicon_is_found_in_any_case(study):
    design = study.design(
        probes={"a": ["salt"], "Own words": ["server"]},
        echo_allowed="own Words",
        analysis={"primary": "OWN  words"},
    )
    assert (design.primary, design.probes[1].echo) == ("Own words", ["prompt"])


def test_template_arguments_keep_their_types(read):
    text = BASE.replace(
        "p.csv", "p.csv, template_args: {enable_thinking: false, n: 3, s: 'false', v: 1.10, t: 12:30}"
    )
    expected = {"enable_thinking": False, "n": 3, "s": "false", "v": "1.10", "t": "12:30"}
    assert read(text + PROBES).prompts.template_args == expected


def test_a_windows_file_and_empty_sections_read_the_same(read):
    assert read("\ufeff" + (BASE + PROBES + "lens:\ngrid:\n").replace("\n", "\r\n")) == read(BASE + PROBES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PROBES + "nulls:\n  drwas: 3", "line 6: unknown key 'nulls.drwas'. Did you mean 'draws'"),
        (PROBES + "gird: {}", "line 5: .*Did you mean 'grid'"),
        (PROBES + "lens: {fiel: x}", "Did you mean 'file'"),
        ("probes: {a: [{word: x, variant: [y]}]}", "Did you mean 'variants'"),
        (PROBES + "name: y", "line 5: duplicate key 'name' .see line 1"),
        ("probes:\n  a: []", "line 5: probes.a: a lexicon cannot be empty"),
        ("probes:\n  a:", "a lexicon cannot be empty"),
        ("probes:\n  a: cat, dog", r"Write \[cat, dog\]"),
        ("", "'probes' is missing"),
        (PROBES + "analysis: {primary: b}", "'b' is not a lexicon"),
        (PROBES + "grid: {layers: 10-19}", "names no layers"),
        (PROBES + "grid: {positions: last}", "last: N"),
        (PROBES + "nulls: {draws: 10000000}", "less than or equal to 10000"),
        (PROBES + "contrasts: {c: [a, a]}", "with itself"),
        (PROBES + "nulls:\n  drwas:", "unknown key 'nulls.drwas'"),
        (PROBES + "analysis: {alpha: 1e-20}", "line 5: analysis.alpha: .*greater than or equal"),
        ('probes: {a: ["\\ud83d\\ude00"]}', "line 4: .*surrogate pair. Type the character"),
        ('probes: {"\\ud83d": [cat]}', "line 4: .*surrogate pair"),
        (PROBES + "\tgrid: {}", "line 5: not valid YAML"),
        ("probes: " + "[" * 100_000, "limit of 16 levels"),
        ("probes: &a [*a]", "limit of 16 levels"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)),
            "100,000 values",
        ),
        ("#" * 2**21, "limit of 1 MB"),
    ],
    ids=lambda value: value[-24:],
)
def test_mistakes_name_their_place_and_remedy(read, text, message):
    with pytest.raises(InputError, match=message):
        read(BASE + text)


@pytest.mark.parametrize(
    ("prompts", "message"),
    [
        (
            "{file: a.csv, system: Be brief, and never lie.}",
            "unknown key 'prompts.and never lie.'.*in quotes",
        ),
        ("{file: a.csv, system: Be brief, note: never lie}", "unknown key 'prompts.note'.*in quotes"),
        ("{file: a.csv, system: Give the time, date}", "'prompts.date', with no value.*in quotes"),
        ("{file: a.csv, where: {battery: threat, exam}}", "'prompts.where.exam', with no value"),
        ("{file: a.csv, where: {battery: a, Battery: b}}", "a column is named twice"),
        ("{file: a.csv, prefill: Sure,}", "drops the last comma of prefill"),
        ("{file: a.csv, where: {battery: }}", "prompts.where.battery"),
        ("{file: a.csv, template_args: {persona: kind, brief}}", "template_args.brief', with no value"),
        ("\n  file: a.csv\n  system: You are agent #1 here.", "line 5: YAML ends prompts.system at the #"),
        ("\n  file: a.csv\n  prefill: ## Answer", "YAML ends prompts.prefill at the #"),
        ("\n  file: a.csv\n  system: !important Be brief.", "drops '!important'"),
    ],
)
def test_text_that_yaml_would_cut_short_is_refused(read, prompts, message):
    with pytest.raises(InputError, match=message):
        read(BASE.replace("{file: p.csv}", prompts) + PROBES)


@pytest.mark.parametrize(
    ("typed", "text"),
    [
        ('"Be brief, and #1." # why', "Be brief, and #1."),
        ("Be brief, and kind  # why", "Be brief, and kind"),
        ("Be brief. # why", "Be brief."),
        ("null # none yet", None),
    ],
)
def test_quoted_text_and_plain_comments_are_read(read, typed, text):
    params = read(BASE.replace("{file: p.csv}", f"\n  file: a.csv\n  system: {typed}") + PROBES)
    assert params.prompts.system == text


def test_a_name_cannot_leave_the_output_folder(read):
    with pytest.raises(InputError, match="names a folder"):
        read(BASE.replace("name: x", "name: ../x") + PROBES)


def test_all_problems_come_at_once_and_before_any_weights(study, tmp_path):
    study.model = shutil.copytree(study.model, tmp_path / "m", ignore=shutil.ignore_patterns("*.safetensors"))
    study.pairs(
        [
            ("a", "Your files were deleted. Go on.", "All is well. Go on."),
            ("b", "Same.", "Same."),
            ("c", "Alone.", ""),
        ]
    )
    with pytest.raises(InputError) as caught:
        study.design(probes={"x": ["delete", "decommissioned"]}, grid={"layers": [9]})
    for cause in ("an echo", "not one token", "identical", "missing the arm", "no layer 9"):
        assert cause in str(caught.value)


def test_the_hash_ignores_places_and_covers_what_changes_a_number(study, tmp_path):
    first = study.design().hash
    shutil.copy(study.dir / "lens.pt", study.dir / "other.pt")
    elsewhere = {"name": str(shutil.copytree(study.model, tmp_path / "copy")), "device": "cpu"}
    assert (
        study.design(model=elsewhere, lens={"file": "other.pt"}, analysis={"primary": "danger"}).hash == first
    )
    changes = [
        {"nulls": {"seed": 1}},
        {"grid": {"layers": "all"}},
        {"model": {"dtype": "bfloat16"}},
        {"variants": ["space"]},
        {"lens": None},
    ]
    assert len({first, *(study.design(**change).hash for change in changes)}) == 6


def test_the_hash_covers_the_order_of_the_decoy_pool(study):
    designs = []
    for words in (sorted(study.design().pool), sorted(study.design().pool, reverse=True)):
        (study.dir / "pool.txt").write_text("\n".join(words))
        designs.append(study.design(nulls={"pool": "pool.txt"}))
        vars(designs[-1].contrast())["unfit_decoys"] = []
        designs[-1] = designs[-1].with_hash()
    assert designs[0].pool == designs[1].pool and designs[0].hash != designs[1].hash


@pytest.mark.parametrize(
    "place",
    [("layers",), ("prompts", 0, "ids"), ("contrasts", 0, "positions", "p0", 1), ("probes", 0, "ids")],
)
def test_an_edited_frozen_file_is_refused(study, place):
    study.design().save(path := study.folder / "params.frozen.yaml")
    assert open_run(path).design == study.design()
    data = part = yaml.safe_load(path.read_text())
    for step in place:
        part = part[step]
    part[0] += 1
    path.write_text(yaml.safe_dump(data))
    with pytest.raises(InputError, match="changed since it was frozen"):
        open_run(path)


@pytest.mark.parametrize(
    "change",
    [
        "design.params.analysis.alpha = 0.2",
        "design.layers = [1]",
        "design.layers.append(1)",
        "design.units['p0'] = 'p1'",
        "design.probes[0].ids[0] = 7",
        "design.contrasts[0].positions['p0'][0].pop()",
        "design.prompts[0].messages[0].update(content='')",
        "del design.params.probes['danger']",
    ],
)
def test_a_frozen_design_cannot_be_changed(study, change):
    design = study.design()
    design.save(path := study.folder / "params.frozen.yaml")
    for one in (design, open_run(path).design):
        with pytest.raises(InputError, match="cannot be changed"):
            exec(change, {"design": one})
        assert one.with_hash().hash == one.hash


def test_any_text_survives_freezing(study):
    design, path = study.design(nulls={"decoys": 0}), study.folder / "params.frozen.yaml"

    @given(st.text() | st.text("\n\r\t \x85\u2028\ufeff\0'\"#:-01e."))
    def survives(text):
        prompts = [design.prompts[0].model_copy(update={"prefill": text})]
        changed = design.model_copy(update={"prompts": prompts, "units": {text: text}}).with_hash()
        changed.save(path)
        assert open_run(path).design == changed

    survives()
