from datetime import datetime, timedelta

import nibabel as nib
import numpy as np
import PIL.Image
import pydicom
import pytest
import SimpleITK as sitk

from custom.data import infer_classes, read_cohort
from custom.data.facts import file_facts
from custom.data.meanings import meaning_of
from custom.data.tables.dates import read_moments
from custom.data.tables.text import column_name
from custom.data.variables import read_variables
from custom.errors import InputError
from custom.transforms import EncodeCovariatesd, infer_covariates
from tests.audits import cohort_with

SPELLINGS = {
    "age": "Age (years), AGE_AT_SCAN, PatientAge, age [y], age_yrs, Patient's Age, Âge, age group, interview_age",
    "sex": "Gender, Sex (1=M 2=F), PTGENDER, is_male, Geschlecht, sex at birth, Sex M/F",
    "site": "Center, Study Centre, SITE_ID, hospital, InstitutionName, acquisition site, Centre no., Name of hospital",
    "scanner": "scanner, Scanner model, MRI machine, StationName, scanner_id",
    "vendor": "Manufacturer, ManufacturerModelName, VendorName",
    "field strength": "MagneticFieldStrength, Field strength (T), tesla",
    "coil": "head_coil, ReceiveCoilName",
    "head motion": "mean_fd, func_mean_fd, MeanFD, FD (mm), Head motion, framewise displacement, fd_mean",
    "projection": "view, View Position, X-ray projection, AP/PA",
    "body size": "Height (cm), weight_kg, BMI",
    "acquisition": "SliceThickness, TR (s), n_volumes, number of slices",
    None: "ados, stage, dosage, image quality, age at onset, Age (at diagnosis), brain age, tumour site, wall motion, "
    "weight loss, birth weight, visual field, cohort, device, lvef, percentage",
}
COUNT = np.arange(40)
LABELS = COUNT % 2


@pytest.mark.parametrize("meaning", SPELLINGS)
def test_a_heading_is_known_as_people_spell_it(meaning):
    headings = SPELLINGS[meaning].split(", ")
    assert {heading: meaning_of(column_name(heading)) for heading in headings} == dict.fromkeys(headings, meaning)


def test_values_tell_what_a_heading_does_not():
    found = [["Male", "female"], ["PA", "AP supine"], ["SIEMENS", "GE Medical"], ["1.5T", "3 T"], ["mild", "severe"]]
    assert meaning_of("hospital_no", ["RX40112", "RX51873"]) is None
    assert [meaning_of("x", values) for values in found] == ["sex", "projection", "vendor", "field strength", None]


def test_identifiers_are_told_by_heading_or_by_values():
    private = {
        "family_name": np.where(LABELS, "Okafor", "Lindqvist"),
        "e_mail": "same@example.org",
        "hospital_number": 7001 + COUNT * 37 % 41 * 13,
        "hospital_id": [f"H{number}" for number in COUNT],
        "who": [f"Person {chr(65 + number)}" for number in COUNT],
        "remark": ["moved", "phone the daughter", *[None] * 38],
        "t2": [f"/scans/{number}.nii" for number in COUNT],
        "row": COUNT,
    }
    public = {"hospital_no": COUNT % 3, "batch_code": LABELS, "ward_id": LABELS, "icv": 1_400_000 + COUNT * 7919 % 4001}
    variables = read_variables(cohort_with(LABELS, private | public))
    assert variables.identifiers == list(private)
    assert variables.having("confounder") == ["hospital_no", "batch_code"]
    assert variables.having("undecided") == ["ward_id", "icv"]


def test_dates_and_numbers_with_a_few_words_are_measures():
    days = [f"{1 + number % 28:02d}/07/{1980 + number}" for number in COUNT]
    ages = [">89", "unknown", "45 y", *map(str, COUNT[3:])]
    cohort = cohort_with(LABELS, {"scanned": days, "age_(years)": ages})
    table = read_variables(cohort).table
    assert table["scanned"].iloc[0] == 1980.5
    np.testing.assert_array_equal(table["age_(years)"][:4], [89, np.nan, 45, 3])
    assert EncodeCovariatesd(infer_covariates(cohort))(cohort[0])["covariate_values"].tolist() == [89]


def test_what_is_erased_follows_meaning_and_the_user_s_word():
    columns = {"gender": 1 + LABELS, "ados": COUNT % 7, "center": COUNT % 3, "mean_fd": COUNT / 99, "room": LABELS}
    cohort = cohort_with(LABELS, columns | {"scanner": "one", "surname": [f"N{number % 5}" for number in COUNT]})
    assert infer_covariates(cohort) == [
        {"name": "center", "levels": ["0", "1", "2"]},
        {"name": "gender", "levels": ["1", "2"]},
        {"name": "mean_fd"},
    ]
    assert [c["name"] for c in infer_covariates(cohort, None, "Room", ["mean_fd"])] == ["center", "gender", "room"]
    for settings, message in [
        ({"covariates": "surname"}, "identifies patients"),
        ({"diagnostic": "adso"}, "'adso' is not among.*--diagnostic"),
        ({"confounders": "ados", "diagnostic": "ados"}, "in both"),
    ]:
        with pytest.raises(InputError, match=message):
            infer_covariates(cohort, **settings)


def test_files_say_their_sizes_and_such_a_fact_can_be_erased(tmp_path):
    nib.save(nib.Nifti1Image(np.ones((3, 8, 9, 5), "f4"), np.diag([10, 1.5, 1.5, 1])), tmp_path / "a.nii.gz")
    volume = sitk.GetImageFromArray(np.ones((4, 7, 6), "f4"))
    volume.SetSpacing((2, 2, 5))
    sitk.WriteImage(volume, tmp_path / "b.nrrd")
    PIL.Image.new("L", (12, 10)).save(tmp_path / "c.png")
    np.save(tmp_path / "d.npy", np.ones((30, 4)))
    (tmp_path / "e.nii").write_text("damaged")
    rows = [f"{path.name[0]},{path.name}" for path in sorted(tmp_path.iterdir())]
    (tmp_path / "subjects.csv").write_text("\n".join(["subject,image", *rows]))
    cohort = read_cohort(tmp_path)
    grid = ("pixel_size", "slice_step", "matrix_width", "matrix_height", "slices", "frames", "file_type")
    assert [file_facts(subject) for subject in cohort] == [
        dict(zip(grid, (1.5, 10, 8, 9, 3, 5, ".nii"), strict=True)),
        dict(zip(grid, (2, 5, 6, 7, 4, 1, ".nrrd"), strict=True)),
        {"matrix_width": 12, "matrix_height": 10, "file_type": "PNG"},
        {"series_length": 30, "array_columns": 4, "file_type": ".npy"},
        {},
    ]
    assert infer_covariates(cohort) == []
    encode = EncodeCovariatesd(infer_covariates(cohort, confounders="slices"))
    assert [encode(subject)["covariate_values"].item() for subject in cohort[:2]] == [3, 4]


def test_what_dicom_headers_say_is_erased_also_when_a_table_names_the_files(tmp_path):
    for number, (projection, gauss) in enumerate([("PA", 15000), ("AP", 3)]):
        file = pydicom.examples.mr
        file.Modality, file.ViewPosition, file.MagneticFieldStrength = "DX", projection, gauss
        file.save_as(tmp_path / f"{number}.dcm")
    (tmp_path / "subjects.csv").write_text("subject,image\na,0.dcm\nb,1.dcm")
    assert infer_covariates(read_cohort(tmp_path)) == [
        {"name": "field_strength", "levels": ["1.5", "3"], "in_files": True},
        {"name": "projection", "levels": ["ap", "pa"], "in_files": True},
    ]


@pytest.mark.parametrize(
    "labels",
    [20 + COUNT, 6 + COUNT % 7, COUNT % 9 / 10, [31, 45, 52, 67], [f"{60 + n}y" for n in COUNT], np.arange(900) % 31],
)
def test_a_measure_is_refused_as_the_label(labels):
    with pytest.raises(InputError, match="a measure, such as age"):
        infer_classes([{"label": str(label)} for label in labels])


@pytest.mark.parametrize("labels", [COUNT % 8, 6 + COUNT % 5, COUNT % 4 / 2, [1, 2, 3], ["1a", "1b", "2a", "2b"]])
def test_grades_and_codes_are_classes(labels):
    assert len(infer_classes([{"label": str(label)} for label in labels])["names"]) == len(set(labels))


@pytest.mark.parametrize(
    "spelling",
    [
        *("%d/%m/%y", "%m/%d/%y", "%y-%m-%d", "%d.%m.%Y", "%m/%d/%Y %I:%M %p", "%Y-%m-%dT%H:%M:%SZ", "%Y%m%d"),
        *("%d-%b-%Y", "%d%b%y", "%B %d, %Y", "%A, %d %B %Y", "%Y年%m月%d日", "%H:%M", "%I:%M:%S %p", "%Hh%M", "Day %j"),
    ],
)
def test_dates_and_times_rise_with_time_and_stay_private(spelling):
    moments = [datetime(2021, 1, 3, 7) + number * timedelta(days=8, minutes=17) for number in range(40)]
    columns = {"when": [moment.strftime(spelling) for moment in moments], "day_no": COUNT, "dob": "04/03/61"}
    variables = read_variables(cohort_with(LABELS, columns))
    hour = ["when_(time_of_day)"] * ("%d" in spelling and "%M" in spelling)
    assert variables.having("undecided") == ["when", *hour, "day_no"] and variables.identifiers == ["dob"]
    assert (np.diff(variables.table["when"]) > 0).all()


def test_ranges_and_codes_are_no_dates():
    for cells in (["10-19", "20-29"], ["1.2020", "3.2021"], ["T1", "T2"], ["marked", "none"], ["120/80", "130/85"]):
        assert read_moments(cells) == {}
