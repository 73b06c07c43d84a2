import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from monai.bundle import ConfigParser

from custom.files import atomic, read_csv, write_csv
from custom.runs.config import literal

awkward = st.text("=+-@$%#':,\"a1 é", min_size=1, max_size=6)


@given(awkward)
@example("007")
@example("NA")
@example("=1+1")
def test_text_in_a_table_is_no_formula_and_reads_back_whole(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "table.csv"
    write_csv(path, pd.DataFrame({"subject": [text], "value": [-0.1]}))
    assert read_csv(path).iloc[0].tolist() == [text, -0.1]
    cell = pd.read_csv(path, dtype=str, keep_default_na=False)["subject"][0]
    assert cell[0] not in "=@+-" or cell[1:].isdigit()


@given(awkward)
@example("$1+1")
@example("grade#1")
@example("@risk")
@example("%EF low")
def test_text_in_a_config_is_not_evaluated(text):
    value = {"names": [text], "by_name": {text: 1}}
    assert ConfigParser({"value": literal(value)}).get_parsed_content("value") == value


def test_a_failed_write_leaves_the_old_file_alone(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match="full"), atomic(tmp_path / "file") as partial:
        partial.write_text("ne")
        raise OSError("full")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]
