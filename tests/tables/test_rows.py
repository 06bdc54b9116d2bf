"""Totals and notes never become arms, and arms are never taken for them."""

import numpy as np
import pandas as pd
import pytest

from metabelief.tables.table import read_table

HEADER, ARMS = "arm,views,clicks\n", "A,3122,31\nB,3100,45\nC,2900,50\n"


@pytest.fixture
def arms(tmp_path):
    def read(text, columns=("arm", "views", "clicks")):
        (tmp_path / "log.csv").write_text(text, encoding="utf-8")
        return list(read_table(tmp_path / "log.csv", columns).labels("arm"))

    return read


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "Total,9122,126\n" + ARMS,
        HEADER + ARMS + "Sum,9122,126\n",
        HEADER + ARMS + 'Gesamt,"9,122",126\n',
        HEADER + ARMS + "Source: Google Analytics\n",
        HEADER + ARMS + "Total,9122,126\n,,\nExported on 3 May 2024,,\n",
        HEADER + ARMS.replace("\nC", "\n" + HEADER + "C"),
    ],
)
def test_what_is_certainly_no_data_is_left_out_and_named(arms, text):
    with pytest.warns(UserWarning, match=r"row \d: left out"):
        assert arms(text) == list("ABC")


@pytest.mark.parametrize("word", ["Total", "Yhteensä", "{} Total"])
@pytest.mark.parametrize("above", [False, True])
def test_a_total_for_each_test_is_left_out(arms, word, above):
    text, rng = "test," + HEADER, np.random.default_rng(0)
    for test in range(4):
        numbers = rng.integers([900, 20], [1100, 60], (2, 2))
        rows = [*zip("AB", numbers, strict=True), (word.format(test), numbers.sum(0))]
        text += "".join(
            f"{test},{arm},{views},{clicks}\n" for arm, (views, clicks) in rows[:: -1 if above else 1]
        )
    with pytest.warns(UserWarning, match="as totals"):
        assert sorted(arms(text, ["test", "arm", "views", "clicks"])) == list("AAAABBBB")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ARMS + "Yhteensä,9122,126\n", "row 5.*totals"),
        ("Total,9000,120\n" + ARMS, "row 2.*totals"),
        (ARMS + "Sum,9000,120\n", "row 5.*totals"),
        (ARMS + "Average,3040.67,42\n", "row 5.*totals"),
        (ARMS + "All figures are for May,,\n", "row 5.*a note"),
        (",(count),(count)\n" + ARMS, "row 2.*units"),
    ],
)
def test_what_may_be_no_data_is_refused(arms, text, message):
    with pytest.raises(ValueError, match=message):
        arms(HEADER + text)


def test_a_new_arm_with_no_results_is_no_note(arms):
    assert arms(HEADER + ARMS + "\nD,,\n") == list("ABCD")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "names", [["mean", "max", "sum"], ["Aim", "Total", "Crest"], ["red", "blue", "A total win"]]
)
def test_no_real_row_is_taken_for_a_total(names):
    """The last arm has as much traffic as the other two together, and the same rate."""
    for seed in range(10):
        views = np.tile([1000, 1000, 2000], 12) if names[0] == "red" else np.full(36, 1000)
        clicks = np.random.default_rng(seed).binomial(views, 0.03)
        frame = pd.DataFrame({"arm": names * 12, "views": views, "clicks": clicks})
        assert len(read_table(frame, list(frame))) == 36
