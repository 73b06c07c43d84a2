"""Views, subjects, labels and privacy of a DICOM archive."""

import json

import pandas as pd
import pytest

from custom.data import read_cohort, read_image
from custom.errors import InputError
from tests.data.dicoms import save, unpack, view_files


def views(subject):
    return {row["number"]: row["view"] for row in subject["series"]}


def test_views_come_from_geometry_not_from_descriptions(tmp_path):
    files = view_files("sax", 1, slices=3) + view_files("axial", 7, slices=4)
    for number, view in enumerate(["4ch", "3ch", "2ch", "4ch"], start=2):
        files += view_files(view, number, SeriesDescription="cine 2CH")
    save(tmp_path, files + view_files("2ch", 6, aside=28))  # through the right ventricle
    (subject,) = read_cohort(tmp_path)
    assert views(subject) == {1: "sax", 2: "ignore", 3: "3ch", 4: "2ch", 5: "4ch", 6: "uncertain", 7: "uncertain"}
    assert [scan["view"] for scan in subject["scans"]] == ["sax", "2ch", "3ch", "4ch"]


@pytest.mark.parametrize(
    "tags",
    [
        {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
        {"ImageType": ["DERIVED", "PRIMARY", "P"]},
        {"SequenceName": "*fl2d1_v150in"},
        {"ScanningSequence": ["GR", "IR"]},
        {"TriggerTime": 700},
        {"frames": 1},
        {"PixelSpacing": None},
    ],
    ids=str,
)
def test_what_is_no_cine_is_left_out(tmp_path, tags):
    save(tmp_path, view_files("sax", 1, slices=3) + view_files("sax", 2, slices=3, **tags))
    assert views(read_cohort(tmp_path)[0]) == {1: "sax", 2: "ignore"}


@pytest.mark.parametrize("present", [("4ch", "2ch"), ("3ch", "4ch"), ("2ch", "3ch", "4ch")])
def test_without_a_short_axis_long_axes_are_named_by_how_they_meet(tmp_path, present):
    save(tmp_path, [data for number, view in enumerate(present, 1) for data in view_files(view, number)])
    assert views(read_cohort(tmp_path)[0]) == dict(enumerate(present, 1))
    save(tmp_path / "right ventricle", view_files("2ch", 9, aside=28))
    found = views(read_cohort(tmp_path, lenient=True)[0])
    assert found[9] != "2ch" or "2ch" not in present


def test_views_are_uncertain_until_a_table_names_them(tmp_path):
    save(tmp_path / "scans", view_files("4ch", 1) + view_files("axial", 2))
    (subject,) = read_cohort(tmp_path / "scans", lenient=True)
    assert views(subject) == {1: "uncertain", 2: "uncertain"}
    assert "series_table" in subject["error"]

    table = pd.DataFrame(subject["series"]).assign(view=[" 4CH", "ignore"])
    table.to_csv(tmp_path / "series.csv", sep=";", index=False)
    (subject,) = read_cohort(tmp_path / "scans", series_table=tmp_path / "series.csv")
    assert [scan["view"] for scan in subject["scans"]] == ["4ch"]

    table.assign(view=["4ch", "5ch"]).to_csv(tmp_path / "series.csv", index=False)
    with pytest.raises(InputError, match="row 3: view is '5ch'"):
        read_cohort(tmp_path / "scans", series_table=tmp_path / "series.csv")


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    for patient, accession in [("007", "A1"), ("008", "A2"), ("008", "A3")]:
        facts = {"PatientID": patient, "AccessionNumber": accession, "PatientAge": "061Y", "PatientSex": "F"}
        save(folder / accession, view_files("sax", 1, slices=3, form="classic", PatientSize=1.62, **facts))
    return folder


def test_labels_join_by_patient_or_by_accession(archive, tmp_path):
    (tmp_path / "t.csv").write_text(
        "Patient ID,Accession Number,Label,Age\n7,,NOR,\n008,A3,HCM,62\n008,A2,NOR,60\n9,,NOR,\n"
    )
    cohort = read_cohort(archive, labelled=True, label_table=tmp_path / "t.csv")
    assert [(s["subject"], s["patient"], s["label"], s["covariates"]["age"]) for s in cohort] == [
        ("007", "007", "NOR", 61),
        ("008_A2", "008", "NOR", 60),
        ("008_A3", "008", "HCM", 62),
    ]
    assert cohort[0]["covariates"] == {"age": 61, "sex": "F", "height": 162}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("007,,a\n008,,b", "row 3 fits 2 studies"),
        ("007,A2,a\n008,A3,b", "belongs to another patient"),
        ("007,,a\n007,A1,b", "both describe 007"),
        ("007,,a\n008,A2,b", "008_A3 has no label"),
        ("55,,a", "No row of .* fits a scan"),
    ],
)
def test_a_label_is_never_guessed(archive, tmp_path, rows, message):
    (tmp_path / "t.csv").write_text(f"patient,accession,label\n{rows}\n")
    with pytest.raises(InputError, match=message):
        read_cohort(archive, labelled=True, label_table=tmp_path / "t.csv")


def test_a_table_may_name_dicom_folders(tmp_path):
    save(tmp_path / "a", view_files("4ch", 1))
    save(tmp_path / "b", view_files("sax", 1, slices=3) + view_files("2ch", 2))
    save(tmp_path / "c", view_files("axial", 1, slices=5, frames=1))
    (tmp_path / "subjects.csv").write_text("subject,image,4ch\na,,a\nb,b,\nc,c,\n")
    cohort = read_cohort(tmp_path)
    assert [[scan.get("view") for scan in s["scans"]] for s in cohort] == [["4ch"], ["sax", "2ch"], [None]]
    assert read_image(cohort[2]["scans"][0]["source"]).array.shape == (6, 5, 5, 1)


@pytest.mark.parametrize("patient", ["P1", "SURNAME_GIVEN", "19511203"])
def test_names_and_birth_dates_stay_out_of_everything_but_the_paths(tmp_path, caplog, patient):
    facts = {"PatientName": "Surname^Given", "PatientBirthDate": "19511203", "StudyDate": "20200101"}
    files = view_files("sax", 1, slices=3, PatientID=patient, SeriesDescription="cine surname", **facts)
    paths = save(tmp_path / "SURNAME_GIVEN_1951-12-03" / "GivenSurname 03.12.1951", files)
    paths[0].write_bytes(b"")
    paths[1].write_bytes(paths[1].read_bytes()[:-9])
    (tmp_path / "subjects.csv").write_text(f"patient,label,Last name,Date of birth\n{patient},a,Surname,1951-12-03\n")
    (subject,) = read_cohort(tmp_path, lenient=True)
    shown = (json.dumps({**subject, "scans": None, "uncertain": None}) + caplog.text).lower()
    assert paths[0].name in shown
    assert paths[1].name in shown
    assert (subject["label"], subject["covariates"]) == ("a", {"age": 68})
    assert not any(word in shown.replace(str(tmp_path).lower(), "") for word in ("surname", "given", "1951"))


def test_a_real_study_matches_its_views(real_data, tmp_path):
    source = real_data / "cardiac" / "bivme_multiview_dicom"
    (subject,) = read_cohort(unpack(source / "patient1.tar.xz", tmp_path))
    truth = pd.read_csv(source / "views.csv").set_index("series_number")
    assert views(subject) == truth["view"].replace({"rv_2ch": "uncertain", "rvot": "uncertain"}).to_dict()
    stack = subject["scans"][0]["source"]
    assert [frames[0][0].split("/")[-2] for frames in stack["images"]] == list(truth["folder"][:6])
    assert read_image(stack).spacing == pytest.approx([1.40625, 1.40625, 17.7], abs=1e-3)

    # Without the left ventricle's two-chamber view, the right one's must not take its place.
    for path in (tmp_path / "patient1" / "Se8").iterdir():
        path.unlink()
    assert [scan["view"] for scan in read_cohort(tmp_path)[0]["scans"]] == ["sax", "3ch", "4ch"]


def test_real_long_axes_with_uids_for_each_file_are_one_subject(real_data, tmp_path):
    (subject,) = read_cohort(unpack(real_data / "cardiac" / "mvnet_long_axis_dicom" / "study.tar.xz", tmp_path))
    assert [scan["view"] for scan in subject["scans"]] == ["2ch", "4ch"]
    for scan in subject["scans"]:
        assert {path.split("/")[-2] for path, _ in scan["source"]["images"][0]} == {scan["view"]}
        assert read_image(scan["source"]).array.shape[2:] == (1, 30)


def test_a_real_stack_has_each_outlined_image_in_its_place(real_data, tmp_path):
    source = real_data / "cardiac" / "sunnybrook_dicom"
    (subject,) = read_cohort(unpack(source / "SCD0002001.tar.xz", tmp_path))
    (scan,) = subject["scans"]
    image = read_image(scan["source"])
    assert (scan["view"], image.array.shape) == ("sax", (256, 256, 11, 20))
    assert image.spacing == pytest.approx([1.367, 1.367, 10], abs=1e-3)
    for row in pd.read_csv(source / "masks.csv").itertuples():
        path, _ = scan["source"]["images"][row.slice_from_base][row.phase_index]
        assert path.endswith((row.dicom.split("/")[1], "test.dcm"))
