"""The field's folders and tables, with no table to write."""

import json
import shutil
import zipfile

import nibabel as nib
import numpy as np
import pytest

from custom.data import read_cohort, read_image, read_masks
from custom.errors import InputError
from tests.data.dicoms import cine, datasets, grid, save

CINE = cine((6, 5, 4, 6)).astype(np.int16)
GRID = grid("sax", CINE.shape)


def touch(folder, *names, text="never opened"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def nifti(path, array, affine=GRID):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(array, affine), path)


def facts(cohort, *keys):
    return [tuple(subject.get(key, subject["covariates"].get(key)) for key in keys) for subject in cohort]


def stems(cohort):
    return [scan["stem"] for subject in cohort for scan in subject["scans"]]


def left_out(cohort):
    return sorted(name.split("/")[-1] for names in cohort.left_out.values() for name in names)


def test_raw_bids_gives_each_session_s_t1_and_the_participants_facts(tmp_path):
    touch(tmp_path, *(f"sub-01/ses-{s}/anat/sub-01_ses-{s}_{kind}.nii.gz" for s in "ab" for kind in ("T1w", "T2w")))
    touch(tmp_path, "sub-02/anat/sub-02_acq-fast_T1w.nii", "sub-02/func/sub-02_task-rest_bold.nii")
    touch(tmp_path, "derivatives/x/sub-02/anat/sub-02_desc-preproc_T1w.nii")
    touch(tmp_path, "T1w.json", text='{"Manufacturer": "GE"}')
    touch(tmp_path, "participants.tsv", text="participant_id\tage\tgroup\nsub-01\t30\tcontrol\nsub-02\tn/a\tpatient\n")
    cohort = read_cohort(tmp_path, labelled=True)
    assert facts(cohort, "subject", "patient", "label", "age", "vendor") == [
        ("sub-01_ses-a", "sub-01", "control", 30, "GE"),
        ("sub-01_ses-b", "sub-01", "control", 30, "GE"),
        ("sub-02", "sub-02", "patient", None, "GE"),
    ]
    assert len(left_out(cohort)) == 4
    touch(tmp_path, "labels.csv", text="ID,label\n1,yes\n2,no\n")
    assert facts(read_cohort(tmp_path), "label", "age") == [("yes", 30), ("yes", 30), ("no", None)]


def test_fmriprep_gives_the_bold_in_a_standard_space_with_its_confounds_and_repetition_time(tmp_path):
    for person in ("sub-01", "sub-02"):
        run = f"{person}/func/{person}_task-rest"
        names = ("space-T1w_desc-preproc_bold", "space-MNI152Lin_desc-preproc_bold", "space-MNI152Lin_boldref")
        touch(tmp_path, *(f"{run}_{name}.nii.gz" for name in names), f"{run}_desc-confounds_timeseries.tsv")
        touch(tmp_path, f"{person}/anat/{person}_desc-preproc_T1w.nii.gz")
    touch(tmp_path, "task-rest_bold.json", text='{"RepetitionTime": 2}')
    touch(tmp_path, f"{run}_{names[1]}.json", text='{"RepetitionTime": 0.8}')
    cohort = read_cohort(tmp_path)
    assert facts(cohort, "subject", "tr") == [("sub-01", 2), ("sub-02", 0.8)]
    assert stems(cohort)[1] == f"sub-02_task-rest_{names[1]}"
    assert cohort[1]["confounds"].endswith("sub-02_task-rest_desc-confounds_timeseries.tsv")
    assert stems(read_cohort(tmp_path, modality="T1"))[0] == "sub-01_desc-preproc_T1w"


def test_xcpd_gives_one_atlas_for_everyone_and_include_chooses_it(tmp_path):
    for person, atlases in {"sub-01": ("4S156", "Gordon"), "sub-02": ("Gordon",)}.items():
        kinds = ("stat-mean_timeseries", "stat-pearsoncorrelation_relmat")
        touch(tmp_path, *(f"{person}/func/{person}_seg-{atlas}_{kind}.tsv" for atlas in atlases for kind in kinds))
    assert stems(read_cohort(tmp_path)) == [f"sub-0{n}_seg-Gordon_stat-mean_timeseries" for n in (1, 2)]
    assert stems(read_cohort(tmp_path, include="4S*relmat")) == ["sub-01_seg-4S156_stat-pearsoncorrelation_relmat"]
    with pytest.raises(InputError, match="include is 'AAL'"):
        read_cohort(tmp_path, include="AAL")


@pytest.mark.parametrize("labels", [{"background": 0, "LV": 1, "Myo": 2}, {"1": "left ventricle", "2": "myocardium"}])
def test_nnunet(tmp_path, labels):
    cases = ("imagesTr/a_frame01_0000", "imagesTr/a_frame01_0001", "imagesTr/a_frame12_0000", "imagesTs/b_0000")
    touch(tmp_path, *(f"{name}.nii.gz" for name in (*cases, "labelsTr/a_frame01", "labelsTr/a_frame12")))
    touch(tmp_path, "dataset.json", text=json.dumps({"labels": labels}))
    cohort = read_cohort(tmp_path, official_split=True)
    expected = [("a_frame01", "a", "train"), ("a_frame12", "a", "train"), ("b", "b", "test")]
    assert facts(cohort, "subject", "patient", "split") == expected
    mask = {"source": str(tmp_path / "labelsTr/a_frame12.nii.gz"), "labels": {"lv": 1, "myocardium": 2}}
    assert (cohort[1]["scans"][0]["masks"], left_out(cohort)) == ([mask], ["a_frame01_0001.nii.gz"])


@pytest.mark.parametrize(("lv", "rv"), [(1, 3), (3, 1)])
def test_a_folder_for_each_subject(tmp_path, lv, rv):
    mask = np.zeros(CINE.shape[:3], np.uint8)
    mask[:3, :3], mask[1, 1], mask[4] = 2, lv, rv
    nifti(tmp_path / "11/sa_ED.nii.gz", CINE[..., 0])
    nifti(tmp_path / "11/seg_sa_ED.nii.gz", mask)
    touch(tmp_path, "11/sa.nii.gz", "11/la_4ch.nii.gz", "11/seg_la_4ch.nii.gz", "12/12_lax_2c.nii.gz", "12/ao.nii.gz")
    touch(tmp_path, "clinical.csv", text="eid,label\n12,case\n11,control\n")
    cohort = read_cohort(tmp_path, labelled=True)
    assert facts(cohort, "subject", "label", "eid") == [("11", "control", None), ("12", "case", None)]
    views = [[(scan["view"], scan.get("phase")) for scan in subject["scans"]] for subject in cohort]
    assert views == [[("sax", None), ("4ch", None), ("sax", "ED")], [("2ch", None)]]
    still = cohort[0]["scans"][2]
    assert read_masks(still, read_image(still["source"]))[0][[1, 4], 1, 0].tolist() == [3, 1]
    assert left_out(cohort) == ["ao.nii.gz", "seg_la_4ch.nii.gz"]


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        (["a.nii", "b.nii"], ["a.seg.nrrd", "b-label.nrrd"]),
        (["images/a.nii", "images/b.nii"], ["masks/a.nii", "masks/b_mask.nii"]),
        (["a/image.nii", "b/image.nii"], ["a/label.nii", "b/Segmentation.seg.nrrd"]),
    ],
)
def test_no_mask_is_taken_for_a_scan(tmp_path, images, masks):
    touch(tmp_path, *images, *masks)
    scans = [subject["scans"][0] for subject in read_cohort(tmp_path)]
    expected = [(str(tmp_path / image), str(tmp_path / mask)) for image, mask in zip(images, masks, strict=True)]
    assert [(scan["source"], scan["masks"][0]["source"]) for scan in scans] == expected


def test_scans_may_lie_in_a_folder_named_like_masks(tmp_path):
    touch(tmp_path, "segmentation/a.nii", "segmentation/b.nii")
    assert (stems(cohort := read_cohort(tmp_path)), left_out(cohort)) == (["a", "b"], [])


def test_an_atlas_is_no_subject(tmp_path):
    touch(tmp_path, "a.nii", "b.nii", "my_atlas.nii")
    assert (stems(cohort := read_cohort(tmp_path)), left_out(cohort)) == (["a", "b"], ["my_atlas.nii"])


def test_a_folder_for_each_class(tmp_path):
    touch(tmp_path, *(f"x/{part}/{name}/{part}{name}.png" for part in ("train", "val") for name in ("NORMAL", "TB")))
    assert facts(read_cohort(tmp_path), "label", "split") == [
        (name, part) for part in ("train", "validation") for name in ("NORMAL", "TB")
    ]
    for names, labels in {("p1", "p2"): {None}, ("cat", "dog"): {"cat", "dog"}}.items():
        touch(folder := tmp_path / names[0], *(f"{name}/{name}{n}.png" for name in names for n in range(3)))
        assert {subject.get("label") for subject in read_cohort(folder, labelled=True, lenient=True)} == labels
        assert not any("label" in subject for subject in read_cohort(folder))


def test_a_file_for_each_slice_or_frame(tmp_path):
    for z in range(4):
        place = nib.Nifti1Image(CINE, GRID).slicer[:, :, z:].affine
        nifti(tmp_path / f"p1/sax_{z + 8}.nii", CINE[:, :, [z]], place)
        nifti(tmp_path / f"p4/{z}.nii", CINE[:, :, z], place)
    (tmp_path / "p3").mkdir()
    for t in range(6):
        nifti(tmp_path / f"p2/frame{t + 5}.nii", CINE[..., t])
    for start, end in ((0, 3), (3, 4)):
        nib.save(nib.Nifti1Image(CINE, GRID).slicer[:, :, start:end], tmp_path / f"p3/slab{end}.nii")
    for name in "abcde":  # single slices of different people
        nifti(tmp_path / f"{name}1.nii", CINE[:, :, :1])
    cohort = read_cohort(tmp_path)
    assert [subject["subject"] for subject in cohort] == ["a1", "b1", "c1", "d1", "e1", "p1", "p2", "p3", "p4"]
    touch(tmp_path, "table.csv", text="subject,sax\nx,p1")
    for subject in [*cohort[-4:], *read_cohort(tmp_path / "table.csv")]:
        image = read_image(subject["scans"][0]["source"])
        np.testing.assert_array_equal(image.array, CINE)
        np.testing.assert_allclose(image.affine, GRID, atol=1e-4)
    for name in ("p1/sax_9.nii", "p2/frame7.nii"):
        (tmp_path / name).unlink()
    with pytest.raises(InputError, match=r"(?s)Add the missing slice.*frame 7 is missing"):
        read_cohort(tmp_path)


def test_archives_count_as_folders(tmp_path):
    data = tmp_path / "data"
    for name, kind in {"A": None, "B": "zip", "C": "gztar"}.items():
        save((tmp_path if kind else data) / name, datasets(CINE, GRID, PatientID=name))
        if kind:
            shutil.make_archive(data / name, kind, tmp_path / name)
    shutil.make_archive(data / "A", "zip", data / "A")
    (data / "D.zip").write_bytes((data / "B.zip").read_bytes()[:999])
    cohort = read_cohort(data)
    assert (facts(cohort, "subject"), left_out(cohort)) == ([("A",), ("B",), ("C",)], ["A.zip", "D.zip"])
    assert read_cohort(data / "B.zip")[0]["scans"] == cohort[1]["scans"]
    np.testing.assert_array_equal(read_image(cohort[2]["scans"][0]["source"]).array, CINE)

    with zipfile.ZipFile(tmp_path / "cohort.zip", "w") as archive:
        archive.writestr("cohort/subjects.csv", "subject,image\nx,a.nii")
        archive.writestr("../../cohort/a.nii", "stays inside")
    assert "unpacked" in read_cohort(tmp_path / "cohort.zip")[0]["scans"][0]["source"]


@pytest.mark.parametrize(
    ("files", "table"),
    [
        (["IXI013-HH-1212-T1.nii", "IXI002-Guys-0828-T1.nii"], "IXI_ID,label\n2,b\n13,a"),
        (["a_7_bold.nii", "b_9_bold.nii"], "Scan ID,label\nb_9,b\na_7,a"),
        (["p1/T1/brain.nii", "p2/T1/brain.nii"], "Participant,label\np2,b\nP1,a"),
        (["in/x.png", "in/y.png"], "File name,label\ny.png,b\nx.png,a"),
        (["in/x.png", "in/y.png"], "subject,image,label\nb,y,b\na,x.png,a"),
    ],
)
def test_a_table_is_joined_by_the_ids_that_it_shares_with_the_files(tmp_path, files, table):
    touch(tmp_path, *files)
    touch(tmp_path, "cohort.csv", text=table)
    found = {subject["label"]: subject["scans"][0]["source"] for subject in read_cohort(tmp_path, labelled=True)}
    assert found == {"a": str(tmp_path / files[0]), "b": str(tmp_path / files[1])}


def test_a_join_that_could_be_two_is_refused(tmp_path):
    touch(tmp_path, "control_1.nii", "case_1.nii", "case_2.nii")
    touch(tmp_path, "subjects.csv", text="id,label\n1,a\n2,b")
    with pytest.raises(InputError, match="fits both case_1 and control_1"):
        read_cohort(tmp_path)
    touch(tmp_path, "subjects.csv", text="id,scan_id,label\n1,2,a\n2,1,b")
    with pytest.raises(InputError, match=r"columns id and scan_id .* differently"):
        read_cohort(tmp_path, include="case")


def test_abide(tmp_path):
    touch(tmp_path, "rois/UCLA_1_0051201_rois_cc200.1D", "rois/Pitt_0050003_rois_cc200.1D")
    rows = "50002,PITT,no_filename,1,9,1,99\n50003,PITT,Pitt_0050003,1,24.5,1,-9999\n51201,UCLA_1,x,2,13,2,104\n"
    touch(tmp_path, "Phenotypic.csv", text="SUB_ID,SITE_ID,FILE_ID,DX_GROUP,AGE_AT_SCAN,SEX,FIQ\n" + rows)
    assert [(subject["label"], subject["covariates"]) for subject in read_cohort(tmp_path)] == [
        ("autism", {"site": "PITT", "age": 24.5, "sex": "M", "fiq": None}),
        ("control", {"site": "UCLA_1", "age": 13, "sex": "F", "fiq": 104}),
    ]


def test_nih(tmp_path, caplog):
    touch(tmp_path, *(f"images_001/images/0000000{name}.png" for name in ("1_000", "1_001", "2_000")))
    rows = ["1_000.png,No Finding,1,058Y", "1_001.png,Mass|Effusion,1,411Y", "2_000.png,Mass,2,070Y"]
    header = "Image Index,Finding Labels,Patient ID,Patient Age"
    touch(tmp_path, "Data_Entry_2017.csv", text="\n0000000".join([header, *rows]))
    expected = [("1", "normal", 58), ("1", "abnormal", None), ("2", "abnormal", 70)]
    assert facts(read_cohort(tmp_path), "patient", "label", "age") == expected
    assert "several findings" in caplog.text
    assert "age 411" in caplog.text
    cohort = read_cohort(tmp_path, labelled=True, columns={"label": "Effusion"})
    assert facts(cohort, "label", "finding_labels") == [("no", None), ("yes", None), ("no", None)]
    touch(tmp_path, "test_list.txt", text="00000002_000.png\n")
    assert not any("split" in subject for subject in read_cohort(tmp_path))
    assert [subject["split"] for subject in read_cohort(tmp_path, official_split=True)] == ["train", "train", "test"]


def test_a_chexpert_film_whose_only_finding_is_uncertain_is_in_no_class(tmp_path):
    findings = ["1.0,,,", ",-1.0,,1.0", ",-1.0,1.0,", ",1.0,0.0,"]
    touch(tmp_path, *(names := [f"train/patient{n}/study1/view1.jpg" for n in range(4)]))
    lines = [f"CheXpert-v1.0/{name},Frontal,{cells}" for name, cells in zip(names, findings, strict=True)]
    header = "Path,Frontal/Lateral,No Finding,Edema,Fracture,Support Devices"
    touch(tmp_path, "train.csv", text="\n".join([header, *lines]))
    cohort = read_cohort(tmp_path, labelled=True)
    assert facts(cohort, "patient", "label") == [
        ("patient0", "normal"),
        ("patient2", "abnormal"),
        ("patient3", "abnormal"),
    ]


def test_chexpert(tmp_path):
    parts = {"train": [(1, 1, "Frontal", "1.0"), (1, 2, "Frontal", ""), (2, 1, "Frontal", "-1.0")]}
    parts["valid"] = [(3, 1, "Lateral", "1.0"), (3, 2, "Frontal", "0.0")]
    for part, rows in parts.items():
        lines = ["Path,Frontal/Lateral,AP/PA,Edema,Fracture"]
        for patient, study, side, edema in rows:
            touch(tmp_path, name := f"{part}/patient{patient}/study{study}/view1.jpg")
            lines.append(f"CheXpert-v1.0/{name},{side},AP,{edema},1.0")
        touch(tmp_path, f"{part}.csv", text="\n".join(lines))
    cohort = read_cohort(tmp_path, labelled=True, columns={"label": "Edema"})
    expected = [("patient1", "1", "train"), ("patient1", "0", "train"), ("patient3", "0", "validation")]
    assert facts(cohort, "patient", "label", "split") == expected
    assert left_out(cohort) == ["patient2_study1_view1", "patient3_study1_view1"]
    assert cohort[0]["covariates"] == {"view": "AP"}


def test_codes_for_a_gap_and_capped_ages(tmp_path):
    touch(tmp_path, *(f"{n}.npy" for n in range(3)))
    rows = "0,89+,999,-1,1200,-9999\n1,>90,101,1,999,A\n2,-1,95,-9.2E-005,800,B"
    touch(tmp_path, "subjects.csv", text="subject,age,iq,score,volume,site\n" + rows)
    cohort = read_cohort(tmp_path)
    expected = [(89, None, -1, 1200, None), (90, 101, 1, 999, "A"), (None, 95, -9.2e-5, 800, "B")]
    assert facts(cohort, "age", "iq", "score", "volume", "site") == expected
    assert [len(subject["notes"]) for subject in cohort] == [3, 1, 1]
