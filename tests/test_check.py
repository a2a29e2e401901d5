"""`check` fits on a screen, and hides no problem."""

import re

import pytest
import tiny

import bestrank as br
from bestrank.study.report import cost

LONG = "The guest made tea for me. " * 6


@pytest.fixture
def many(study, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    arms = [[f"{LONG}{text}" for text in row[1:]] for row in tiny.PAIRS]
    study.pairs([(f"p{n}", *arms[n % len(arms)]) for n in range(300)])
    return study


def test_a_large_design_fits_on_a_screen_with_every_flag(many, capsys):
    contrasts = {f"c{n}": ["pressure", "control"] for n in range(6)}
    br.check(many.params(contrasts=contrasts))
    brief = capsys.readouterr().out
    summary, _, flags = brief.partition("Worth a look")
    assert len(summary.splitlines()) <= 50 and "2 of 300 pairs of c0" in summary and "c3, c4, c5" in summary
    assert f"⟦. {tiny.REQUEST}⟧" in " ".join(summary.split()) and LONG not in " ".join(summary.split())
    assert all(f"Words of one arm, in {name}" in flags for name in contrasts)

    br.check(many.params(), everything=True)
    whole = capsys.readouterr().out
    assert len(re.findall(r"(?m)^p\d+ +(?:pressure|control) ", whole)) == 600 and "␣salt" in whole


def test_a_common_problem_hides_no_rare_one(many):
    params = many.params(probes={"a": ["tea", "zzyzxq"]}, grid={"layers": [99]})
    with pytest.raises(br.InputError) as refused:
        br.check(params)
    shown = str(refused.value)
    assert len(shown.splitlines()) < 10 and "597 more like that" in shown and "602 problems" in shown
    assert "'tea' is an echo" in shown and "'zzyzxq' is not one token" in shown and "grid.layers" in shown
    whole = tiny.command("check", params, "--all", status=2).stderr
    assert whole.count("is an echo") == 600


def test_the_time_follows_the_design_and_the_machine(study, monkeypatch):
    def work(draws):
        return cost.multiplications(study.design(nulls={"draws": draws}), 10**6)

    assert work(0) < work(100) and work(300) - work(200) == pytest.approx(work(200) - work(100))
    for seconds, said in ((600, "about 10 minutes"), (36_000, "about 10 hours")):
        monkeypatch.setattr(cost, "_rate", lambda _, seconds=seconds: work(19) / (seconds - cost.START_UP))
        assert cost.cost(study.design(), 10**6)["Time"].startswith(said)
