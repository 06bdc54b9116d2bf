import pandas as pd
import pytest

from metabelief.core.runtime.files import replacing
from metabelief.core.sheets import to_csv


def test_formulas_stay_text_and_numbers_stay_numbers():
    frame = pd.DataFrame({"=name": ["=1+1", "@x", "-a", "-2.5", "007", None], "n": [-1, 2, 3, 4, 5, 6]})
    assert to_csv(frame).split() == ["'=name,n", "'=1+1,-1", "'@x,2", "'-a,3", "-2.5,4", "007,5", ",6"]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "kept.txt"
    path.write_text("old")

    def write():
        with replacing(path) as scratch:
            scratch.write_text("half")
            raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        write()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
