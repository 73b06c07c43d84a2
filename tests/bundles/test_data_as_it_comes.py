"""Odd names, damaged files and DICOM through the real commands, and the check before training."""

import csv
import shutil

import monai.bundle
import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from custom.__main__ import main
from custom.data import safe_name, write_phantom
from custom.files import read_csv
from tests.commands import BUNDLES, infer, train
from tests.data.dicoms import cine, datasets, grid, save

CLASSIFIER, SEGMENTER = "movid_classification", "cardiac_segmentation"
CLASSES = ["$1+1", "<img src=x onerror=alert(1)>", "@risk#1/../=%"]
NAMES = ["../escape", "/escape", "<script>alert(1)</script>", "=1+1", "@cohort", "$7*6", "NA", "..", "metrics.json"]
TINY = {"size": "tiny", "epochs": 1, "batch_size": 4}


def check(bundle, dataset_dir, output_dir, **settings):
    root = BUNDLES / bundle
    paths = {"bundle_root": str(root), "dataset_dir": str(dataset_dir), "output_dir": str(output_dir)}
    monai.bundle.run("check", config_file=str(root / "configs" / "train.json"), **paths, **settings)
    return (output_dir / "check.html").read_text()


def last_line(stop):
    return str(stop.value.code).splitlines()[-1]


def edit(folder, **columns):
    table = pd.read_csv(folder / "subjects.csv", dtype=str, keep_default_na=False)
    table.assign(**columns).to_csv(folder / "subjects.csv", index=False)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = write_phantom(tmp_path_factory.mktemp("data"), 9, classes=CLASSES, views=["sax"], frames=3, spacing=6)
    edit(folder, subject=NAMES, **{"=note": "=2+2"})
    return folder


@pytest.fixture(scope="module")
def runs(starter, cohort, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return {
        CLASSIFIER: train(
            CLASSIFIER, cohort, folder / "c", **TINY, image_size=[32, 32], poses=1, segmenter=str(starter)
        ),
        SEGMENTER: train(SEGMENTER, cohort, folder / "s", **TINY, steps_per_epoch=1, spacing=6, patch_size=[32, 32, 1]),
    }


@pytest.mark.parametrize("bundle", [CLASSIFIER, SEGMENTER])
def test_names_stay_text(cohort, runs, tmp_path, bundle):
    out = infer(runs[bundle], cohort, tmp_path / "deep" / "out")
    check(bundle, cohort, out)

    assert [path.name for path in (tmp_path / "deep").iterdir()] == ["out"]
    table = read_csv(out / ("predictions.csv" if bundle == CLASSIFIER else "measurements.csv"))
    assert sorted(table["subject"]) == sorted(NAMES)
    if bundle == CLASSIFIER:
        assert {f"p_{name}" for name in CLASSES} <= set(table.columns)
    else:
        assert all((out / safe_name(name) / "sax_seg.nii.gz").is_file() for name in NAMES)
    for folder in (out, runs[bundle]):
        for page in [*folder.glob("*.html"), *folder.glob("figures/*.svg")]:
            assert "<script" not in page.read_text()
            assert "<img src=x" not in page.read_text()
        for path in folder.rglob("*.csv"):
            cells = [cell for row in csv.reader(path.read_text().splitlines()) for cell in row]
            assert not [cell for cell in cells if cell.startswith(("=", "@"))]


@pytest.fixture
def damaged(cohort, tmp_path):
    """Subjects 1 to 4 have a cut, an empty, a wrong-kind and a missing scan; 5 has its mask on another grid."""
    folder = shutil.copytree(cohort, tmp_path / "damaged")
    edit(folder, subject=[f"s{number}" for number in range(1, 10)])
    scans = [folder / f"phantom00{number}" / "sax.nii.gz" for number in range(1, 5)]
    scans[0].write_bytes(scans[0].read_bytes()[:2000])
    scans[1].write_bytes(b"")
    scans[2].write_text("subject,label")
    scans[3].unlink()
    nib.save(nib.Nifti1Image(np.ones((9, 9, 8, 3), np.uint8), np.eye(4)), folder / "phantom005" / "sax_gt.nii.gz")
    return folder


@pytest.mark.parametrize("command", [train, check])
def test_every_problem_is_listed_before_any_training(damaged, tmp_path, command):
    with pytest.raises(SystemExit) as stop:
        command(SEGMENTER, damaged, tmp_path / "out", size="tiny")
    assert last_line(stop).startswith("error: 5 problems")
    shown = [stop.value.code, *(page.read_text() for page in tmp_path.glob("out/check.html"))]
    assert len(shown) == 1 + (command is check)
    assert all(f"phantom00{number}" in text for number in range(1, 6) for text in shown)
    assert not (tmp_path / "out" / "history.csv").exists()


def test_in_inference_a_bad_scan_stops_no_other(runs, damaged, tmp_path):
    edit(damaged, mask_sax="")
    with pytest.raises(SystemExit, match="4 subjects failed"):
        infer(runs[SEGMENTER], damaged, tmp_path / "out")
    assert list(read_csv(tmp_path / "out" / "errors.csv")["subject"]) == ["s1", "s2", "s3", "s4"]
    assert list(read_csv(tmp_path / "out" / "measurements.csv")["subject"]) == ["s5", "s6", "s7", "s8", "s9"]


@pytest.mark.parametrize("command", [train, check])
def test_an_output_folder_that_cannot_be_made(cohort, tmp_path, command):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit) as stop:
        command(CLASSIFIER, cohort, tmp_path / "file" / "out")
    assert "Cannot write to output_dir" in last_line(stop)


def test_the_check_finds_a_renamed_copy_and_a_telling_site(tmp_path, capsys):
    folder = write_phantom(tmp_path / "data", 20, site_bias=1, views=["4ch"], frames=3, spacing=6, masks=None)
    flipped = nib.load(folder / "phantom001" / "4ch.nii.gz").slicer[::-1]
    nib.save(flipped, folder / "phantom002" / "4ch.nii.gz")
    with pytest.raises(SystemExit, match="the same scan, but the conflicting labels"):
        check(CLASSIFIER, folder, tmp_path / "out", size="tiny")
    page = (tmp_path / "out" / "check.html").read_text()
    assert "<td>phantom001, phantom002</td>" in page
    assert "<td>site</td><td>confounder</td><td>1.000</td>" in page
    assert "data:image/jpeg" in page
    warning = next(line for line in capsys.readouterr().out.splitlines() if "can be predicted" in line)
    assert "site" in warning
    assert "weight" not in warning


def test_the_check_without_a_bundle_opens_matrices_and_lists_what_is_left_out(tmp_path):
    for name, last in {"a": "1,2,3,4", "b": "#DIV/0!,2,3,4"}.items():
        (tmp_path / f"{name}.1D").write_text("0.5,1,7,2\n2,0.5,4,1\n" * 3 + last)
    (tmp_path / "c.png").write_text("a screenshot")
    with pytest.raises(SystemExit, match=r"b\.1D, line 7"):
        main(["check", str(tmp_path), str(tmp_path / "out")])
    assert "<td>c.png</td>" in (tmp_path / "out" / "check.html").read_text()


@pytest.mark.parametrize("bundle", [CLASSIFIER, SEGMENTER])
def test_a_lost_voxel_size_is_refused_and_the_given_one_restores_the_result(cohort, runs, tmp_path, bundle):
    whole = nib.load(scan := cohort / "phantom001" / "sax.nii.gz")
    nib.save(nib.Nifti1Image(whole.get_fdata(), np.eye(4)), lost := tmp_path / "sax.nii.gz")
    with pytest.raises(SystemExit, match="lost its voxel size"):
        infer(runs[bundle], lost, tmp_path / "refused")
    size = list(map(float, whole.header.get_zooms()[:3]))
    outs = infer(runs[bundle], lost, tmp_path / "a", voxel_size=size), infer(runs[bundle], scan, tmp_path / "b")
    if bundle == CLASSIFIER:
        given, true = (np.load(out / "embeddings.npz")["disease"][:, 1] for out in outs)  # the mid slice
    else:
        given, true = (nib.load(out / "sax" / "sax_seg.nii.gz").get_fdata() for out in outs)
    assert np.isclose(given, true, atol=1e-3).mean() > 0.99


def test_the_check_has_training_s_objections_to_the_classes(cohort, tmp_path):
    folder = shutil.copytree(cohort, tmp_path / "data")
    edit(folder, label="HCM")
    with pytest.raises(SystemExit, match="only the class 'HCM'"):
        check(CLASSIFIER, folder, tmp_path / "out", size="tiny")


def test_dicom_views_are_corrected_in_the_check_s_table_and_names_go_nowhere(runs, empty_store, tmp_path, capfd):
    facts = {"PatientName": "Surname^Given", "PatientBirthDate": "19511203", "SeriesDescription": "cine SURNAME"}
    stack, plane = cine((24, 20, 3, 4)), cine((24, 20, 1, 4), seed=1)
    files = datasets(stack, grid("axial", stack.shape, (6, 6)), **facts)
    files += datasets(plane, grid("4ch", plane.shape, (6, 6)), number=2, **facts)
    save(tmp_path / "in" / "Surname_Given", files)
    with pytest.raises(SystemExit, match="views of its 2 cines are uncertain") as stop:
        check(CLASSIFIER, tmp_path / "in", tmp_path / "look")

    table = tmp_path / "look" / "series.csv"
    pd.read_csv(table).assign(view=["sax", "ignore"]).to_csv(table, index=False)
    corrected = table.read_bytes()
    with pytest.raises(SystemExit, match="The scans have no labels"):
        check(CLASSIFIER, tmp_path / "in", tmp_path / "look", series_table=str(table))
    assert table.read_bytes() == corrected
    database = shutil.copyfile(empty_store, tmp_path / "look" / "mlflow.db")
    for bundle, run in runs.items():
        store = f"sqlite:///{database}" if bundle == CLASSIFIER else "off"
        infer(run, tmp_path / "in", tmp_path / "look" / bundle, series_table=str(table), tracking_uri=store)

    assert list(read_csv(tmp_path / "look" / CLASSIFIER / "predictions.csv")["subject"]) == ["P1"]
    assert nib.load(tmp_path / "look" / SEGMENTER / "P1" / "sax_seg.nii.gz").shape == stack.shape
    written = [path.read_bytes() for path in (tmp_path / "look").rglob("*") if path.is_file()]
    everything = b"".join([*written, "".join([*capfd.readouterr(), stop.value.code]).encode()]).lower()
    assert b"surname" not in everything
    assert b"19511203" not in everything
