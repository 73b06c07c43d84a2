"""Tables as people save them, and the folders of the public challenges."""

import nibabel as nib
import numpy as np
import openpyxl
import pytest

from custom.data import read_cohort, read_image, read_masks
from custom.errors import InputError

CLEAN = """subject,image,label,age,sex,site,bmi
007,scans/a.nii,Normal,41.5,M,Zürich,22.125
008,scans/b.nii,HCM,63,F,Málaga,
009,scans/c.nii,HCM,,F,Zürich,30.5
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "scans").mkdir()
    for name in "abc":
        (tmp_path / "scans" / f"{name}.nii").write_bytes(b"never opened")
    return tmp_path


def cohort_of(folder, content, **options):
    (folder / "subjects.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_cohort(folder, **options)


def test_the_clean_table(folder):
    first, second, _ = cohort_of(folder, CLEAN, labelled=True)
    assert first == {
        "subject": "007",
        "patient": "007",
        "label": "Normal",
        "scans": [{"source": str(folder / "scans" / "a.nii"), "stem": "a"}],
        "covariates": {"age": 41.5, "sex": "M", "site": "Zürich", "bmi": 22.125},
    }
    assert second["covariates"]["bmi"] is None


SEMICOLONS = CLEAN.replace(",", ";").replace("1.5", "1,5").replace("2.1", "2,1").replace("0.5", "0,5")
VARIANTS = {
    "semicolons and decimal commas": SEMICOLONS,
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows-1252": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "title": "Study cohort, exported in May\n\n" + CLEAN,
    "title over semicolons": "Cohort, final\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n008", "\n\n,,,,,,\n008") + ",,,,,,\n",
    "case and spaces": CLEAN.replace("subject,image,label", " Subject , IMAGE,Label").replace("HCM,,", " hcm ,,"),
    "words for sex": CLEAN.replace(",M,", ",male,").replace(",F,", ",Female,"),
    "backslashes": CLEAN.replace("/", "\\"),
    "NA": CLEAN.replace("HCM,,", "HCM,NA,").replace("ga,\n", "ga,n/a\n"),
    "index column": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "a full stop": CLEAN.replace("HCM,63", "HCM.,63"),
    "units": CLEAN.replace(",63,", ",063Y,"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_table_as_people_save_it_gives_the_clean_result(folder, variant):
    assert cohort_of(folder, VARIANTS[variant]) == cohort_of(folder, CLEAN)


@pytest.mark.parametrize("mark", [",", ";", "\t"])
def test_a_table_of_one_row_may_hold_other_separators(tmp_path, mark):
    note = "moved; a lot|twice" if mark == "," else "moved, a lot|twice"
    (tmp_path / "a.npy").write_text("never opened")
    (tmp_path / "subjects.csv").write_text(f"subject{mark}image{mark}note\nx{mark}a.npy{mark}{note}\n")
    assert [(s["subject"], s["covariates"]) for s in read_cohort(tmp_path)] == [("x", {"note": note})]


def test_excel_with_a_title_and_formatted_numbers(folder):
    book = openpyxl.Workbook()
    book.active.append(["Cohort"])
    for line in CLEAN.splitlines():
        book.active.append([float(cell) if cell[:1].isdigit() else cell or None for cell in line.split(",")])
    for cell in book.active["A"]:
        cell.number_format = "000"
    book.create_sheet("Notes", 0).append(["Exported in May"])
    book.save(folder / "cohort.xlsx")
    assert read_cohort(folder / "cohort.xlsx") == cohort_of(folder, CLEAN)


def test_other_column_names_are_mapped_and_a_trained_bundle_s_mapping_does_no_harm(folder):
    columns = {"subject": "Study No", "label": "Diagnosis"}
    clean = cohort_of(folder, CLEAN, labelled=True, columns=columns)
    assert (
        cohort_of(folder, CLEAN.replace("subject", "study no").replace("label", "DIAGNOSIS"), columns=columns) == clean
    )
    assert len(cohort_of(folder, "subject,image\nx,scans/a.nii", columns=columns)) == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("subject", "id", "no column 'subject', only id, image"),
        ("label", "diagnosis", "no filled column label"),
        ("site", "Age", "more than one column named 'age'"),
        ("008", "007", "Subject 007 appears 2 times"),
        ("008", "", "row 3 has no subject"),
        ("b.nii", "x.nii", r"row 3 \(subject 008\): the image .*x.nii does not exist"),
        ("scans/b.nii", "", "row 3.*no image is given"),
        ("HCM,63", "NA,63", "Subject 008 has no label"),
        (",63,", ",sixty,", "row 3: age 'sixty' is not a number"),
        ("30.5", '"1,250"', "row 4: bmi '1,250' is ambiguous"),
        ("41.5", "41,5", "row 2 has more cells"),
        ("site", "split", "row 2: split is 'Zürich'"),
        ("bmi", "mask_frame", "row 2: mask_frame is 22.125"),
        (CLEAN, "", "is empty"),
        (CLEAN, "\x89PNG\0\0\0", "is not text"),
    ],
)
def test_a_mistake_is_named(folder, old, new, message):
    with pytest.raises(InputError, match=message):
        cohort_of(folder, CLEAN.replace(old, new), labelled=True)


def test_all_problems_come_at_once_or_stay_with_their_subjects(folder):
    text = CLEAN.replace("a.nii", "x.nii").replace("30.5", '"1,250"')
    with pytest.raises(InputError, match=r"(?s)x.nii.*1,250.*2 problems"):
        cohort_of(folder, text)
    assert ["error" in subject for subject in cohort_of(folder, text, lenient=True)] == [True, False, True]


def test_one_word_among_numbers_is_pointed_out(folder, caplog):
    text = CLEAN.replace("ga,\n", "ga,20\n") + "010,scans/c.nii,HCM,,F,Zürich,<18\n"
    assert cohort_of(folder, text)[0]["covariates"]["bmi"] == "22.125"
    assert "row 5: bmi '<18' is not a number" in caplog.text


@pytest.mark.parametrize(
    "notes", [('"moved a lot', "", ""), ("", "", '"moved'), ('"moved', "", '"again'), ('"moved', "", 'by 5"')]
)
def test_a_quote_left_open_swallows_no_rows(folder, notes):
    text = "".join(f"{line},{note}\n" for line, note in zip(CLEAN.splitlines(), ("note", *notes), strict=True))
    with pytest.raises(InputError, match=f"line {2 if notes[0] else 4} opens a quote"):
        cohort_of(folder, text.strip())


def test_a_note_may_hold_quotes_and_line_breaks(folder):
    notes = ("note", '"moved,\na lot"', '"bad" scan', '5" off')
    text = "".join(f"{line},{note}\n" for line, note in zip(CLEAN.splitlines(), notes, strict=True))
    assert [s["covariates"]["note"] for s in cohort_of(folder, text)] == ["moved, a lot", "bad scan", '5" off']


def test_whatever_is_not_used_is_named(folder, caplog):
    book = openpyxl.Workbook()
    for sheet, rows in ((book.active, slice(1, 3)), (book.create_sheet("More"), slice(3, 4))):
        for line in [CLEAN.splitlines()[0], *CLEAN.splitlines()[rows]]:
            sheet.append(line.split(","))
    book.save(folder / "subjects.xlsx")
    (folder / "scans" / ".d.nii").write_bytes(b"hidden")
    (folder / "scans" / "run.json").write_text('{"scanner": "A"}')
    cohort = read_cohort(folder, keep_classes="HCM")
    assert [subject["subject"] for subject in cohort] == ["008"]
    named = ["007", "scans/.d.nii", "scans/c.nii", "subjects.xlsx, sheet More"]
    assert sorted(name for names in cohort.left_out.values() for name in names) == named
    assert all(name in caplog.text for name in named)

    (folder / "subjects.xlsx").unlink()
    (folder / "d.png").write_bytes(b"a picture")
    cohort = read_cohort(folder)
    assert [subject["subject"] for subject in cohort] == ["a", "b", "c"]
    assert sorted(cohort.left_out.values()) == [["d.png"], ["scans/.d.nii"]]


def test_a_class_named_patient_makes_no_header_of_its_row(folder):
    cohort = cohort_of(folder, "who,scan,dx\n1,scans/a.nii,control\n2,scans/b.nii,patient\n3,scans/c.nii,control")
    assert [subject["covariates"]["dx"] for subject in cohort] == ["control", "patient", "control"]


def test_too_many_rows_are_refused_before_any_is_decoded(folder):
    with pytest.raises(InputError, match="more than 500,000 rows"):
        cohort_of(folder, "subject,image\n" + "s,a\n" * 600_000 + "\0 is no text")


def test_views_masks_and_frames(folder):
    text = "subject,patient,sax,4CH,mask,mask_4ch,mask_frame,es_frame,split,fold\n"
    first, second = cohort_of(
        folder, text + "a,p,scans/a.nii,scans/a.nii,scans/b.nii,scans/c.nii,1,9,Val,0\nb,P,,scans/b.nii,,,,,test,1"
    )
    assert [(s["view"], s["stem"], s["masks"][0]["source"][-5:], s["masks"][0]["frame"]) for s in first["scans"]] == [
        ("sax", "a_sax", "b.nii", 0),
        ("4ch", "a_4ch", "c.nii", 0),
    ]
    assert (first["phases"], first["split"], first["fold"], first["covariates"]) == ({"ES": 8}, "validation", 0, {})
    assert (second["patient"], len(second["scans"])) == ("p", 1)


def test_loose_scans_with_masks_and_a_table_of_labels(folder):
    for name in ("a_gt", "b_seg"):
        (folder / "scans" / f"{name}.nii").write_bytes(b"mask")
    (folder / "earlier run").mkdir()
    for name in ("run.json", "a_heat.nii"):
        (folder / "earlier run" / name).write_text('{"settings": {}, "data": {}, "mlflow_run": null}')
    cohort = cohort_of(folder, "subject,label,patient\na,x,b\nb,y,b\nc,X,c\nunscanned,z,c", labelled=True)
    assert [subject["patient"] for subject in cohort] == ["b", "b", "c"]
    assert sorted(names[0].split("/")[-1] for names in cohort.left_out.values()) == [
        "b_seg.nii",
        "earlier run",
        "subjects.csv, row 5 (unscanned)",
    ]
    assert [(s["subject"], s["label"], "masks" in s["scans"][0]) for s in cohort] == [
        ("a", "x", True),
        ("b", "y", False),
        ("c", "x", False),
    ]
    assert [subject["subject"] for subject in read_cohort(folder / "scans" / "b.nii")] == ["b"]


def test_a_wrong_or_empty_folder(folder):
    with pytest.raises(InputError, match=r"Did you mean .*scans\?"):
        read_cohort(folder / "scnas")
    (folder / "empty").mkdir()
    with pytest.raises(InputError, match=r"holds no subjects\.csv"):
        read_cohort(folder / "empty")


def write(path, shape, outlined=()):
    array = np.zeros(shape, np.uint8)
    for frame in outlined:
        array.reshape(*shape[:3], -1)[0, :3, 0, frame] = 1, 2, 3
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(array, np.diag([1.5, 1.5, 10, 1])), path)


def outlines(scan):
    return {frame: mask[0, :3, 0].tolist() for frame, mask in read_masks(scan, read_image(scan["source"])).items()}


def test_mnms_counts_frames_from_zero_and_has_the_lv_first(tmp_path):
    parts = {"A0S9V9": "Training/Labeled", "B1": "Training/Unlabeled", "C1": "Validation", "D1": "Testing"}
    for code, part in parts.items():
        for name in ("sa", "sa_gt"):
            write(tmp_path / "OpenDataset" / part / code / f"{code}_{name}.nii.gz", (4, 4, 2, 6), [0, 4])
    (tmp_path / "OpenDataset" / "211230_M&Ms_Dataset_information_diagnosis_opendataset.csv").write_text(
        ",External code,VendorName,Vendor,Centre,ED,ES,Age,Pathology,Sex,Height,Weight\n"
        "0,A0S9V9,Siemens,A,1,0,4,67,HCM,M,180.0,88.0\n1,B1,GE,C,4,0,0,50,NOR,F,,\n"
        "2,C1,Philips,B,2,5,2,31,DCM,F,,61.0\n3,D1,Canon,D,5,0,4,44,Other,M,,\n"
    )
    cohort = {subject["subject"]: subject for subject in read_cohort(tmp_path, labelled=True)}
    first = cohort["A0S9V9"]
    assert (first["label"], first["phases"], "split" in first) == ("HCM", {"ED": 0, "ES": 4}, False)
    assert first["covariates"] == {"age": 67, "sex": "M", "height": 180, "weight": 88, "vendor": "Siemens", "site": "1"}
    assert outlines(first["scans"][0]) == {0: [3, 2, 1], 4: [3, 2, 1]}
    assert "masks" not in cohort["B1"]["scans"][0]

    kept = read_cohort(tmp_path, keep_classes=("hcm", "DCM", "Other"), official_split=True)
    assert {s["subject"]: s["split"] for s in kept} == {"A0S9V9": "train", "C1": "validation", "D1": "test"}
    assert [s["label"] for s in read_cohort(tmp_path / "OpenDataset" / "Testing")] == ["Other"]
    with pytest.raises(InputError, match="keep_classes names 'Othr'"):
        read_cohort(tmp_path, keep_classes="HCM,Othr")


def test_mnms2_has_two_views_and_is_split_by_number(tmp_path):
    for code in ("001", "161", "201"):
        for axis, slices in (("SA", 3), ("LA", 1)):
            write(tmp_path / "dataset" / code / f"{code}_{axis}_CINE.nii.gz", (4, 4, slices, 6))
            for name in ("ED", "ES", "ED_gt", "ES_gt"):
                write(tmp_path / "dataset" / code / f"{code}_{axis}_{name}.nii.gz", (4, 4, slices), [0])
    (tmp_path / "dataset_information.csv").write_text(
        "SUBJECT_CODE,DISEASE,VENDOR,SCANNER,FIELD\n1,NOR,SIEMENS,Avanto,1.5\n161,LV,GE,Signa,3\n201.0,TRI,GE,Signa,3\n,,,,\n"
    )
    cohort = read_cohort(tmp_path, labelled=True, official_split=True)
    assert [(s["subject"], s["label"], s["split"]) for s in cohort] == [
        ("001", "NOR", "train"),
        ("161", "LV", "validation"),
        ("201", "TRI", "test"),
    ]
    scans = cohort[0]["scans"]
    assert [(scan["view"], scan.get("phase")) for scan in scans] == [
        (view, phase) for phase in (None, "ED", "ES") for view in ("sax", "4ch")
    ]
    assert outlines(scans[3]) == {0: [3, 2, 1]}
    assert cohort[0]["covariates"] == {"vendor": "SIEMENS", "scanner": "Avanto", "field": 1.5}


def test_real_acdc_counts_frames_from_one_and_measures_in_true_millimetres(real_data):
    (subject,) = read_cohort(real_data / "cardiac" / "acdc_cine_cropped" / "patient090")
    cine, _, systole = (read_image(scan["source"]) for scan in subject["scans"])
    assert (subject["label"], subject["phases"]) == ("RV", {"ED": 3, "ES": 10})
    assert list(read_masks(subject["scans"][0], cine)) == [3, 10]
    np.testing.assert_array_equal(cine.array[..., 10], systole.array[..., 0])
    whole = read_cohort(real_data / "cardiac" / "acdc_ed_es")
    assert len(whole) == 25
    assert read_image(whole[0]["scans"][0]["source"]).spacing == pytest.approx([1.5625, 1.5625, 10])
