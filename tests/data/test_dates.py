import pytest

from custom.data import read_cohort
from tests.data import dicoms
from tests.data.test_layouts import touch


@pytest.mark.parametrize(
    ("heading", "cells", "days"),
    [
        ("study_date", ["2021-03-04", "2022-11-30 14:05"], ["2021-03-04", "2022-11-30"]),
        ("Scan Date", ["04/03/2021", "30/11/2022"], ["2021-03-04", "2022-11-30"]),
        ("Date of MRI", ["03/04/2021", "11/30/2022"], ["2021-03-04", "2022-11-30"]),
        ("StudyDate", ["20210304", ""], ["2021-03-04", None]),
        ("date", ["04-Mar-2021", "unknown"], ["2021-03-04", None]),
        ("date", ["04/03/2021", "05/05/2022"], [None, "2022-05-05"]),
        ("onset date", ["2021-03-04", "2022-11-30"], [None, None]),
    ],
)
def test_a_study_is_dated_only_where_the_day_is_certain(tmp_path, heading, cells, days):
    touch(tmp_path, "a.npy", "b.npy")
    touch(tmp_path, "subjects.csv", text=f"subject,image,{heading}\na,a.npy,{cells[0]}\nb,b.npy,{cells[1]}")
    assert [subject.get("date") for subject in read_cohort(tmp_path)] == days


def test_a_dicom_study_has_its_header_s_date(tmp_path):
    voxels = dicoms.cine(shape := (7, 5, 3, 4))
    dicoms.save(tmp_path / "study", dicoms.datasets(voxels, dicoms.grid("sax", shape), StudyDate="20210304"))
    assert read_cohort(tmp_path)[0]["date"] == "2021-03-04"
