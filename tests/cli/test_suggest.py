"""`metabelief suggest`, on shipped models and on models trained on logs."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import metabelief as mb
from metabelief.cli.main import run

CLICKS = "model=click_bandit data.arm=arm data.reward=clicks data.count=views"
TEST = "Day,Arm,Views,Clicks\n1,NA,3122,31\n1,007,3100,62\n1,=A1,2900,50\n2,007,500,\n2,NA,400,failed\n"
GRID = pd.DataFrame([(s, t) for s in ("THF", "DMF") for t in (20, 40, 60, 80)], columns=["solvent", "temp"])


@pytest.fixture
def suggest(tmp_path, monkeypatch):
    """Runs the command with these files in place, and gives its next.csv and summary.csv."""
    monkeypatch.chdir(tmp_path)

    def command(arguments, **files):
        for name, content in files.items():
            text = content if isinstance(content, str) else content.to_csv(index=False)
            (tmp_path / f"{name}.csv").write_bytes(text.encode())
        run(["suggest", "out=out", *arguments.split(), *(f"{name}={name}.csv" for name in files)])
        options = {"keep_default_na": False, "na_values": [""], "dtype": {"Arm": str}}
        return [pd.read_csv(f"out/{name}.csv", **options) for name in ("next", "summary")]

    return command


def test_traffic_is_split_as_a_study_splits_it_in_the_historys_columns(suggest):
    batch, summary = suggest(
        f"{CLICKS} objective=total budget=90000 batch=20000 minimum_share=0.05", history=TEST
    )
    study = mb.Study(model="click_bandit", candidates=["NA", "007", "=A1"], objective="total", budget=90_000)
    study.tell(["NA", "007", "=A1"], [31, 62, 50], count=[3122, 3100, 2900], period=1)
    study.tell(["007", "NA"], count=[500, 400], period=2, pending=True, failed=[False, True])
    assert list(batch.columns) == ["Day", "Arm", "Views", "Clicks"]
    assert batch["Arm"].tolist() == ["NA", "007", "'=A1"]
    assert batch["Views"].tolist() == study.allocate(20_000, minimum_share=0.05).tolist()
    assert batch["Clicks"].isna().all()
    counted = summary.set_index("Arm")[["pulls", "pending", "failed"]].T.to_dict("list")
    assert counted == {"007": [3100, 500, 0], "'=A1": [2900, 0, 0], "NA": [3122, 0, 400]}


def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_result(suggest):
    clean = suggest(f"{CLICKS} batch=1000", history=TEST)
    saved = "\ufeffMarch test;;;\n;;;\n" + TEST.replace(",", ";").replace("3122", "3.122").replace(
        "failed", "Failed "
    )
    for got, wanted in zip(
        suggest(f"{CLICKS} batch=1000", history=saved.replace("\n", "\r\n")), clean, strict=True
    ):
        pd.testing.assert_frame_equal(got, wanted)


def test_a_campaign_runs_by_appending_next_to_the_history_until_nothing_is_left(suggest, capsys):
    history = "temp,solvent,yield,notes\n"
    for size in (3, 3, 2, 0):
        batch, summary = suggest("data.reward=yield batch=3", candidates=GRID, history=history)
        assert len(batch) == size
        batch["yield"] = 90 - abs(batch["temp"] - 60) - 30 * (batch["solvent"] == "THF")
        history += batch.to_csv(index=False, header=False)
    assert summary["pulls"].tolist() == [1] * 8
    assert summary.iloc[0, :2].tolist() == ["DMF", 60]
    assert "Nothing more to suggest" in capsys.readouterr().out


def test_with_no_history_the_batch_is_cut_to_the_budget(suggest):
    batch, _ = suggest(f"{CLICKS} budget=100 batch=500", candidates="arm\nA\nB\n")
    assert batch["views"].tolist() == [50, 50]


def test_results_typed_into_next_are_never_overwritten(suggest, tmp_path):
    suggest(f"{CLICKS} batch=100", history=TEST)
    typed = "Arm,Views,Clicks\nNA,100,4\n"
    (tmp_path / "out" / "next.csv").write_text(typed)
    with pytest.raises(ValueError, match="would be overwritten"):
        suggest(f"{CLICKS} batch=100 history=out/next.csv")
    suggest(f"{CLICKS} batch=100", history=TEST)
    assert [file.read_text() for file in (tmp_path / "out").glob("next-*.csv")] == [typed]


@pytest.mark.parametrize(
    ("arguments", "files", "message"),
    [
        (
            f"{CLICKS} batch=9",
            {"history": TEST + "3,NA,10,11\n"},
            "row 7, column 'clicks'.*more than the row's views",
        ),
        (f"{CLICKS} batch=9", {"history": TEST + "3,NA,,11\n"}, "row 7, column 'views'"),
        (f"{CLICKS} batch=9", {"history": TEST + "3,NA,,\n"}, "row 7.*under way"),
        (f"{CLICKS} batch=9", {"history": TEST + "3,NA,10,lost\n"}, "row 7.*not a number"),
        (
            f"{CLICKS} batch=9",
            {"history": TEST, "candidates": "arm\nNA\n007\n"},
            "row 4.*not among the candidates",
        ),
        (f"{CLICKS} batch=9", {"history": "arm,clicks\nA,1\n"}, "no column 'views'"),
        (f"{CLICKS} batch=9 data.task=day", {"history": TEST}, "second task"),
        (CLICKS, {"history": TEST}, "give batch=N"),
        (CLICKS, {}, "give candidates="),
        (f"{CLICKS} batch=9", {"history": TEST + "3,NA,100,5%\n"}, "row 7.*is a rate"),
        (f"{CLICKS} batch=9", {"history": TEST + "3,na,10,1\n"}, "row 7.*list the arms"),
        ("model=click_bandit data.arm=arm data.reward=clicks", {"history": TEST}, "no column of counts"),
        ("", {"candidates": GRID}, "data.reward"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(suggest, tmp_path, arguments, files, message):
    with pytest.raises(ValueError, match=message):
        suggest(arguments, **files)
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A model of past reactions in which DMF at 60 degrees always had the least impurity."""
    rng, past = np.random.default_rng(0), GRID.merge(pd.DataFrame({"substrate": range(15)}), how="cross")
    past["impurity"] = (
        abs(past["temp"] - 60) / 10 + 3 * (past["solvent"] == "THF") + rng.normal(0, 0.2, len(past))
    )
    columns = {
        "task": "substrate",
        "reward": "impurity",
        "action": ["solvent", "temp"],
        "direction": "minimize",
    }
    folder = tmp_path_factory.mktemp("model")
    mb.train(mb.prior_from_logs(past, **columns), steps=2, out=folder)
    return folder


def test_a_trained_model_brings_its_columns_direction_and_candidates(suggest, trained):
    batch, summary = suggest(f"model={trained}")
    assert batch.iloc[0, :2].to_dict() == {"solvent": "DMF", "temp": 60}
    assert list(batch.columns) == ["solvent", "temp", "impurity"]
    assert len(summary) == 8
    assert batch["temp"].dtype == np.int64
    assert summary["mean"].is_monotonic_increasing


def test_a_new_level_gets_a_wide_prior_if_declared_and_is_refused_if_not(suggest, trained):
    history = "solvent,temp,impurity\nDMF,40,2.1\nTHF,40,5\n"
    wider = pd.concat([GRID, pd.DataFrame({"solvent": ["water"], "temp": [60]})])
    _, summary = suggest(f"model={trained}", candidates=wider, history=history)
    width = (summary["high"] - summary["low"]).groupby(summary["solvent"]).max()
    assert width["water"] > 1.3 * width["DMF"]
    with pytest.raises(ValueError, match="row 4, column 'solvent': 'water'"):
        suggest(f"model={trained}", history=history + "water,60,1\n")


def test_a_trained_model_serves_a_space_and_keeps_its_direction(trained):
    study = mb.Study(model=trained, space={"solvent": ["DMF", "THF"], "temp": mb.Real(20, 80)})
    assert study.ask()[0].params == {"solvent": "DMF", "temp": pytest.approx(60, abs=12)}
    with pytest.raises(ValueError, match="trained on the inputs"):
        mb.Study(model=trained, space={"solvent": ["DMF"], "temp": [60], "hours": mb.Real(1, 9)})
    with pytest.raises(ValueError, match="trained to minimize"):
        mb.Study(model=trained, direction="maximize")


def test_it_does_not_import_lightning(tmp_path, trained):
    code = "import sys; from metabelief.cli.main import main; main(); assert 'lightning' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, "suggest", f"model={trained}", f"out={tmp_path}"], check=True)
    assert (tmp_path / "next.csv").exists()


def test_amounts_summed_over_a_count_are_split_too(suggest):
    days = [
        f"{arm},1000,{amount + noise}" for arm, amount in (("A", 3000), ("B", 5000)) for noise in (-99, 0, 80)
    ]
    columns = "data.arm=arm data.reward=revenue data.count=users objective=total budget=8000 batch=1000"
    batch, summary = suggest(f"model=functions {columns}", history="\n".join(["arm,users,revenue", *days]))
    assert batch["users"].tolist() == [0, 1000]
    assert summary["mean"].tolist() == pytest.approx([5, 3], abs=0.2)


@pytest.mark.parametrize("dated", [True, False])
def test_with_no_model_it_says_which_it_took_and_compares_within_days(suggest, capsys, dated):
    history = pd.DataFrame({"arm": list("ABAB"), "won": [450, 55, 100, 120], "n": [9000, 1000, 5000, 5000]})
    if dated:
        history["Sent on"] = ["2026-03-01"] * 2 + ["2026-03-02"] * 2
    batch, summary = suggest("data.arm=arm data.reward=won data.count=n batch=1000", history=history)
    assert "rate_bandit" in capsys.readouterr().out
    assert 0.85 < summary.set_index("arm")["p_best"]["B"] < 0.95
    assert list(batch.columns) == list(history.columns)
    assert not dated or set(batch["Sent on"]) == {"2026-03-03"}


def test_money_is_an_amount_even_where_it_could_be_successes(suggest, capsys):
    history = "arm,visitors,revenue,sd\nA,5000,$1400.00,4\nB,5000,$1500.00,4\n"
    columns = "data.arm=arm data.reward=revenue data.count=visitors data.sd=sd batch=100"
    _, summary = suggest(columns, history=history)
    assert "amount_bandit" in capsys.readouterr().out
    assert summary["p_best"][0] == pytest.approx(0.6, abs=0.04)  # Φ(0.02 / 0.08)


def test_a_european_sheet_is_read_and_its_headers_open_in_excel(suggest, tmp_path):
    history = "Temp (°C);yield\n20,5;41,5\n60;72\n"
    suggest("data.reward=yield", history=history, candidates="Temp (°C)\n20,5\n60\n80,5\n")
    assert (tmp_path / "out/next.csv").read_bytes() == "Temp (°C),yield\n80.5,\n".encode("utf-8-sig")


def test_a_row_a_visitor_is_split_in_random_order_and_blanks_for_zeros_are_refused(suggest, capsys):
    visits = pd.DataFrame({"arm": list("AB") * 300, "revenue": [0, 0, 0, 60, 10, 0] * 100})
    command = "data.arm=arm data.reward=revenue objective=total batch=20000 minimum_share=0.1"
    batch, summary = suggest(command, history=visits)
    assert summary["mean"].tolist() == pytest.approx([20, 10 / 3], rel=0.02)
    assert batch["arm"].value_counts().to_dict() == {"B": 18_000, "A": 2000}
    assert 60 < (batch["arm"][:1000] == "A").sum() < 140
    assert "18000" in capsys.readouterr().out
    with pytest.raises(ValueError, match="a blank may mean 0"):
        suggest(command, history=visits.replace(0, None))


def test_doubtful_histories_are_pointed_out(suggest, capsys):
    days = pd.DataFrame({"arm": list("AB") * 4, "views": [900, 1000, 950, 990] * 2, "clicks": 30})
    own = suggest(f"{CLICKS} batch=100", history=days)[1]
    totals = days.groupby("arm").cumsum().assign(arm=days["arm"])
    with pytest.raises(ValueError, match="running total"):
        suggest(f"{CLICKS} batch=100", history=totals)
    pd.testing.assert_frame_equal(suggest(f"{CLICKS} batch=100 data.cumulative=true", history=totals)[1], own)
    suggest("data.reward=yield", history="solvent,temp,yield\nTHF,800,41\n", candidates=GRID)
    assert "20 to 80" in (printed := capsys.readouterr().out)
    assert "the history has 800" in printed
