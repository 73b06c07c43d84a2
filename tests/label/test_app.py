"""Our MONAI Label app, over HTTP against the real server. The tests share it, and follow one working session."""

import shutil
import subprocess
import sys

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import torch

from custom.data import write_connectomes, write_phantom
from custom.files import read_csv, read_npz
from custom.runs import predict
from tests.commands import infer, train
from tests.data import dicoms
from tests.demo_run import demo_folder
from tests.label.client import ROOT, Refused, label_server, oblique_copy, save_like, voxels
from tests.label.limits import check_limits

pytestmark = pytest.mark.whole_system

MODEL = "cardiac_segmentation"
NO_REPORT = {"report#sections": []}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return demo_folder(tmp_path_factory)


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    """Cines `a`, `a2` (the same patient) and `b`, a DICOM cine, an oblique stack, a damaged file and a brain."""
    folder = write_phantom(tmp_path_factory.mktemp("studies"), 4, views=["sax"], frames=4)
    cine = voxels(folder / "phantom004" / "sax.nii.gz")
    grid = dicoms.grid("sax", cine.shape, pixel=(3, 3), step=12)
    dicoms.save(folder / "dicom", dicoms.datasets(np.roll(cine, 1, axis=3).clip(0).astype(np.uint16), grid))
    oblique_copy(folder / "stack.nii.gz", folder / "phantom004" / "sax.nii.gz", frame=0)
    (folder / "damaged.nii.gz").write_bytes((folder / "stack.nii.gz").read_bytes()[:2000])
    brain = min(write_connectomes(folder / "brains", 20).rglob("*.npy"))
    rows = [
        ("a", "A", "phantom001/sax.nii.gz", 1, 3),
        ("a2", "A", "phantom002/sax.nii.gz", None, None),
        ("b", "B", "phantom003/sax.nii.gz", 1, 3),
        ("dicom", "C", "dicom", None, None),
        ("stack", "C", "stack.nii.gz", None, None),
        ("damaged", "D", "damaged.nii.gz", None, None),
        ("brain", "E", str(brain), None, None),
    ]
    table = pd.DataFrame(rows, columns=["subject", "patient", "image", "ed_frame", "es_frame"])
    table.convert_dtypes().to_csv(folder / "subjects.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def ages(studies, tmp_path_factory):
    """A model that predicts a number."""
    quick = {"encoder": "tangent", "epochs": 1, "explain": 0, "steps#audit": False} | NO_REPORT
    return train(
        "medidl_classification", studies / "brains", tmp_path_factory.mktemp("run") / "ages", target="age", **quick
    )


@pytest.fixture(scope="module")
def server(starter, studies, demo, ages, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    shutil.copytree(starter, folder / "misfit", ignore=shutil.ignore_patterns("output"))
    torch.save({"other.weight": torch.zeros(1)}, folder / "misfit" / "models" / "model.pt")
    bundles = [starter, folder / "misfit", demo / "movid", demo / "medidl", demo / "mae", ages]
    before = {file: file.stat().st_mtime_ns for place in (studies, starter) for file in place.rglob("*")}
    with label_server(studies, folder, *(word for bundle in bundles for word in ("--bundle", bundle))) as client:
        yield client
    assert before == {file: file.stat().st_mtime_ns for place in (studies, starter) for file in place.rglob("*")}


@pytest.fixture(scope="module")
def command_line(starter, studies, tmp_path_factory):
    out = tmp_path_factory.mktemp("command_line") / "out"
    with pytest.raises(SystemExit, match="damaged"):
        infer(starter, studies, out, **NO_REPORT)
    return out


def truth(studies, number, frame):
    return voxels(studies / f"phantom00{number}" / "sax_gt.nii.gz")[..., frame]


def assert_same_mask(found, expected):
    assert voxels(expected).any() and voxels(found).dtype == np.uint8
    np.testing.assert_array_equal(voxels(found), voxels(expected))
    np.testing.assert_array_equal(nib.load(found).affine, nib.load(expected).affine)


def test_models_have_their_kinds_and_named_labels(server):
    info = server.get("/info/")
    kinds = {name: model["type"] for name, model in info["models"].items()}
    assert kinds.items() >= {MODEL: "segmentation", "movid": "classification", "mae": "others"}.items()
    assert info["models"][MODEL]["labels"] == {"rv": 1, "myocardium": 2, "lv": 3, "la": 4, "ra": 5}
    assert info["labels"] == ["rv", "myocardium", "lv", "la", "ra"]


def test_server_keeps_to_its_studies_and_its_own_address(server, studies, tmp_path):
    check_limits(server, MODEL, "stack", studies / "stack.nii.gz", tmp_path)
    reply = server.send("POST", f"/infer/{MODEL}", image=str(studies / "dicom"), output="json")
    assert len(reply.json()["volumes_ml"]["lv"]) == 4


def test_oblique_stack_gets_the_command_lines_mask(server, studies, command_line):
    for image in ("stack", studies / "stack.nii.gz"):
        mask, answer = server.infer(MODEL, image)
        assert_same_mask(mask, command_line / "stack" / "stack_seg.nii.gz")
        assert answer["label_names"] == {"rv": 1, "myocardium": 2, "lv": 3}
    nrrd, scan = server.infer(MODEL, "stack", result_extension=".nrrd")[0], sitk.ReadImage(studies / "stack.nii.gz")
    assert nrrd.suffix == ".nrrd" and sitk.ReadImage(nrrd).GetDirection() == pytest.approx(
        scan.GetDirection(), abs=1e-5
    )
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(nrrd)).T, voxels(mask))


@pytest.mark.parametrize("name", ["a", "dicom"])
def test_cine_gets_a_4d_mask_and_the_command_lines_measurements(server, command_line, name):
    mask, answer = server.infer(MODEL, name)
    assert_same_mask(mask, next((command_line / name).glob("*_seg.nii.gz")))
    assert voxels(mask).ndim == 4 and len(answer["volumes_ml"]["lv"]) == 4
    row = read_csv(command_line / "measurements.csv").set_index("subject").loc[name]
    for measure in ("lv_edv_ml", "lv_esv_ml", "lv_ef", "lv_mass_g"):
        assert answer["measurements"][measure] == (
            None if pd.isna(row[measure]) else pytest.approx(row[measure], abs=1e-4)
        )
    assert answer["measurements"]["notes"] == row["notes"]


def test_real_scans_get_the_command_lines_masks(server, starter, real_data, tmp_path):
    stack = min(real_data.glob("cardiac/acdc_ed_es/*/*_frame01.nii.gz"))
    (tmp_path / "scans").mkdir()
    files = [shutil.copy(stack, tmp_path / "scans" / "real.nii.gz"), oblique_copy(tmp_path / "scans/turned.nii", stack)]
    out = infer(starter, tmp_path / "scans", tmp_path / "out", **NO_REPORT)
    for name, file in zip(("real", "turned"), files, strict=True):
        assert_same_mask(server.infer(MODEL, file)[0], out / name / f"{name}_seg.nii.gz")


@pytest.mark.parametrize("name", ["a", "dicom"])
def test_frames_are_3d_images_that_their_masks_fit(server, name):
    cine = server.download("/datastore/image", image=name)
    frame = server.download("/datastore/image", image=f"{name}@frame03")
    np.testing.assert_array_equal(voxels(frame), voxels(cine)[..., 2])
    mask = server.infer(MODEL, f"{name}@frame03")[0]
    np.testing.assert_array_equal(voxels(mask), voxels(server.infer(MODEL, name)[0])[..., 2])
    np.testing.assert_array_equal(nib.load(mask).affine, nib.load(frame).affine)


def test_least_sure_study_comes_first_and_key_frames_before_all_others(server, command_line):
    rows = read_csv(command_line / "measurements.csv").sort_values("uncertainty", ascending=False)
    assert rows["uncertainty"].is_unique
    expected = []
    for row in rows.itertuples():
        lv = (voxels(next((command_line / row.subject).glob("*_seg.nii.gz"))) == 3).sum((0, 1, 2))
        frames = (1, 3) if row.subject in ("a", "b") else (lv.argmax() + 1, lv.argmin() + 1)
        expected += ["stack"] if row.subject == "stack" else [f"{row.subject}@frame{frame:02.0f}" for frame in frames]
    offered = [server.next_sample("uncertainty") for _ in range(len(expected) + 1)]
    assert [sample["id"] for sample in offered] == [*expected, expected[0]]
    assert {voxels(sample["path"]).ndim for sample in offered} == {3}
    assert [server.next_sample("in_order")["phase"] for _ in range(4)] == ["ED", "ES", "ED", "ES"]


def test_classifiers_answer_with_probabilities_and_the_autoencoder_with_features(server, studies, demo, tmp_path):
    cine, connectome = tmp_path / "a.csv", next((demo / "data" / "connectomes").rglob("*.npy"))
    cine.write_text(f"subject,image,ed_frame,es_frame\na,{studies}/phantom001/sax.nii.gz,1,3\n")
    for model, image, file, settings in [
        ("movid", "a", cine, {}),
        ("movid", "a@frame02", cine, {}),
        ("medidl", connectome, connectome, {"tr": 2.0}),
    ]:
        if not (out := tmp_path / model).exists():
            infer(demo / model, file, out, **NO_REPORT, **settings)
        row = read_csv(out / "predictions.csv").iloc[0]
        mask, answer = server.infer(model, image, **settings)
        assert mask is None and answer["class"] == answer["prediction"][0]["label"] == row["prediction"]
        assert answer["probabilities"] == pytest.approx({key[2:]: row[key] for key in row.index if key[:2] == "p_"})
    with pytest.raises(Refused, match="no repetition time"):
        server.infer("medidl", connectome)
    expected = read_npz(infer(demo / "mae", cine, tmp_path / "mae", **NO_REPORT) / "embeddings.npz")["features"][0]
    np.testing.assert_allclose(server.infer("mae", "a")[1]["features"], expected, atol=1e-5)


def test_a_number_comes_with_its_interval(server, studies, ages):
    row = predict(ages, studies / "brains").iloc[0]
    mask, answer = server.infer("ages", "brain", tr=2.0)
    assert mask is None and answer["target"] == "age"
    assert [answer["value"], answer["low"], answer["high"]] == pytest.approx(
        row[["prediction", "low", "high"]].tolist()
    )


def test_bad_images_and_weights_give_a_reason_and_no_mask(server, studies):
    for model, image, reason in [
        (MODEL, "damaged", "damaged.nii.gz is .*cut short"),
        (MODEL, studies / "damaged.nii.gz", "cut short"),
        (MODEL, studies / "truth.csv", "in no known format"),
        (MODEL, "absent", "no image 'absent'"),
        ("movid", "damaged", "cut short"),
        ("misfit", "stack", "do not fit this network"),
        ("absent", "stack", "The models are"),
    ]:
        with pytest.raises(Refused, match=reason):
            server.infer(model, image)


def test_wrong_labels_are_refused_and_not_kept(server, studies, tmp_path):
    like, mask = studies / "phantom001" / "sax.nii.gz", truth(studies, 1, 0)
    for image, array, names, reason in [
        ("a@frame01", mask, ("rv", "myocardium", "aorta"), "is none of"),
        ("a@frame01", mask, ("rv", "myocardium"), "is none of"),
        ("a@frame01", mask, ("rv", "lv", "myocardium"), "mixed up"),
        ("a@frame01", mask[1:], (), "another grid"),
        ("a@frame01", mask * 0, (), "empty"),
        ("a", mask, (), "frame's own image"),
    ]:
        with pytest.raises(Refused, match=reason):
            server.submit(image, save_like(tmp_path / "label.nii.gz", array, like), *names)
    assert server.get("/datastore/")["completed"] == 0


@pytest.mark.parametrize("form", ["reordered", "nrrd", "after background", "layers"])
def test_submitted_segments_are_mapped_by_name(server, studies, tmp_path, form):
    mask = truth(studies, 1, 0).copy()
    mask[:, :, len(form) % 5] = 0  # differs from the last form's
    names = ("LV cavity", "Right ventricle", "Myo")
    file = save_like(tmp_path / "label.nii.gz", np.uint8([0, 2, 3, 1])[mask], studies / "phantom001" / "sax.nii.gz")
    if form != "reordered":
        image = sitk.ReadImage(file)
        if form == "layers":
            image = sitk.Compose(image == 1, image * (image > 1))
            for place, (name, layer) in enumerate(zip(names, (0, 1, 1), strict=True)):
                for key, value in {"Name": name, "LabelValue": place + 1, "Layer": layer}.items():
                    image.SetMetaData(f"Segment{place}_{key}", str(value))
            names = ("rv", "myocardium", "lv")  # the file's own names count
        sitk.WriteImage(image, file := tmp_path / ("label.seg.nrrd" if form == "layers" else "label.nrrd"))
    server.submit("a@frame01", file, *names, first=2 if form == "after background" else 1)
    np.testing.assert_array_equal(voxels(server.download("/datastore/label", label="a@frame01", tag="final")), mask)


def test_corrections_merge_into_the_cine_and_its_measurements(server, studies, tmp_path):
    like = studies / "phantom001" / "sax.nii.gz"
    draft, before = server.infer(MODEL, "a", corrections=False)
    expected = voxels(draft).copy()
    for frame in (0, 2):
        expected[..., frame] = truth(studies, 1, frame)
        reply = server.submit(f"a@frame0{frame + 1}", save_like(tmp_path / "l.nii", expected[..., frame], like))

    merged, answer = server.infer(MODEL, "a")
    for file in (merged, server.download("/datastore/label", label="a", tag="final"), *server.work.glob("results/a/*")):
        np.testing.assert_array_equal(voxels(file), expected)
    lv = (expected == 3).sum((0, 1, 2)) * np.prod(nib.load(like).header.get_zooms()[:3]) / 1000
    saved = read_csv(server.work / "results" / "measurements.csv").iloc[0]
    for row in (reply["measurements"], answer["measurements"], saved):
        assert (row["lv_edv_ml"], row["lv_ef"]) == pytest.approx((lv.max(), 100 * (1 - lv.min() / lv.max())), rel=1e-4)
    assert answer["volumes_ml"] != before["volumes_ml"] and answer["corrected_frames"] == [1, 3]
    assert not {server.next_sample("uncertainty")["id"] for _ in range(8)} & {"a@frame01", "a@frame03"}


def test_uploaded_image_can_be_outlined_and_its_label_deleted(server, studies):
    assert (
        server.send("PUT", "/datastore/", {}, {"file": studies / "stack.nii.gz"}, image="new").json()["image"] == "new"
    )
    server.submit("new", server.infer(MODEL, "new")[0].rename(server.folder / "new.nii.gz"))
    assert (server.work / "results" / "new" / "new_seg.nii.gz").exists()
    server.send("DELETE", "/datastore/label", id="new", tag="final")
    assert not list(server.work.rglob("new_seg.nii.gz")) and server.get("/datastore/")["completed"] == 2


def test_label_that_slicer_has_flipped_is_stored_upright(server, studies, tmp_path):
    like = studies / "phantom001" / "sax.nii.gz"
    mask, scan = truth(studies, 1, 0), nib.Nifti1Image(voxels(like)[..., 0], np.diag([1, -1, 1, 1]))
    scan.header.set_zooms((3, 3, 12))
    nib.save(nib.Nifti1Image(scan.dataobj, None, scan.header), file := tmp_path / "left_handed.nii")
    server.send("PUT", "/datastore/", {}, {"file": file})
    label = sitk.GetImageFromArray(mask.T)
    label.CopyInformation(sitk.ReadImage(file))
    sitk.WriteImage(label[:, :, ::-1], tmp_path / "label.nrrd")
    server.submit("left_handed", tmp_path / "label.nrrd")
    np.testing.assert_array_equal(voxels(server.download("/datastore/label", label="left_handed", tag="final")), mask)
    server.send("DELETE", "/datastore/label", id="left_handed", tag="final")


def test_training_needs_a_second_patient_and_sound_settings(server, studies):
    server.submit("a2", studies / "phantom002" / "sax_gt.nii.gz")
    with pytest.raises(Refused, match="one more patient"):
        server.train_now(MODEL)
    assert "one more patient" in server.get("/info/")["train_stats"][MODEL]["error"]
    with pytest.raises(Refused, match="max_epochs is 'many'"):
        server.train_now(MODEL, max_epochs="many")


def test_better_weights_are_adopted_and_worse_ones_are_not(server, studies, tmp_path):
    like = studies / "phantom003" / "sax.nii.gz"
    server.submit("b@frame01", save_like(tmp_path / "b.nii", truth(studies, 3, 0), like))
    old = server.infer(MODEL, "stack")[0]

    first = server.train(MODEL, max_epochs=1, steps_per_epoch=16, learning_rate=0.002)
    assert first["adopted"] and first["dice_after"] > first["dice_before"]
    [run] = server.work.glob("models/*/round1")
    splits = read_csv(run / "splits.csv")
    assert len(splits) == 7 and splits.groupby("patient")["split"].nunique().tolist() == [1, 1]
    new = server.infer(MODEL, "stack")[0]
    assert_same_mask(
        new, infer(run, studies / "stack.nii.gz", tmp_path / "out", **NO_REPORT) / "stack/stack_seg.nii.gz"
    )
    assert (voxels(new) != voxels(old)).any()

    second = server.train_now(MODEL, max_epochs=1, steps_per_epoch=2, learning_rate=1)
    assert second["dice_before"] == pytest.approx(first["dice_after"]) and second["validation"] == first["validation"]
    assert not second["adopted"] and second["dice_after"] < second["dice_before"]
    assert_same_mask(server.infer(MODEL, "stack")[0], new)


def test_mistakes_end_the_command_with_one_line(studies, server, tmp_path):
    (tmp_path / "results").mkdir()
    for words, reason in [
        ([tmp_path / "absent"], "do not exist"),
        ([studies, "--bundle", tmp_path], "no trained bundle"),
        ([studies, "--output_dir", studies / "work"], "only read"),
        ([studies, "--output_dir", tmp_path], "is no server's"),
        ([studies, "--port", server.url.rpartition(":")[2]], "is taken"),
    ]:
        done = subprocess.run(
            [sys.executable, "-m", "custom", "label", *words], cwd=ROOT, capture_output=True, text=True
        )
        [line] = done.stderr.splitlines()
        assert done.returncode and line.startswith("error: ") and reason in line
