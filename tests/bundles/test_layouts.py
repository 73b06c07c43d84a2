"""Each bundle to its last step on each layout of folders. The bundles' own tests train on cohort tables."""

import nibabel as nib
import numpy as np
import pandas as pd
import PIL.Image
import pytest
import SimpleITK as sitk

from custom.data import write_connectomes, write_phantom
from tests.commands import metrics_of, train
from tests.data import dicoms

MOVID, MAE, SEGMENTATION = "movid_classification", "mae_pretraining", "cardiac_segmentation"
BRIEF = {"size": "tiny", "epochs": 1, "batch_size": 4, "validation_fraction": 0.5}
CLIPS = {"image_size": [32, 32], "frames": 4}
SETTINGS = {
    MOVID: CLIPS | {"poses": 1},
    MAE: CLIPS,
    SEGMENTATION: {"steps_per_epoch": 1, "spacing": 6, "patch_size": [32, 32, 1]},
}
PHASES = {"ED": 0, "ES": 2}
SWAPPED = np.array([0, 3, 2, 1], np.uint8)  # the labels of both M&Ms


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(array, np.diag([6.0, 6, 24, 1])), f"{path}.nii.gz")


def acdc(root, name, label, heart, cine):
    folder = root / "training" / name
    for frame in PHASES.values():
        save(folder / f"{name}_frame{frame + 1:02d}", heart["sax"][..., frame])
        save(folder / f"{name}_frame{frame + 1:02d}_gt", heart["sax_gt"][..., frame])
    if cine:
        save(folder / f"{name}_4d", heart["sax"])
    (folder / "Info.cfg").write_text(f"ED: 1\nES: 3\nGroup: {label}\n")


def mnms(root, name, label, heart, cine):
    save(root / name / f"{name}_sa", heart["sax"])
    save(root / name / f"{name}_sa_gt", SWAPPED[heart["sax_gt"]])
    return {"External code": name, "Pathology": label, "VendorName": "A", "Centre": 1, **PHASES}


def mnms2(root, name, label, heart, cine):
    for axis, view in (("SA", "sax"), ("LA", "4ch")):
        for phase, frame in PHASES.items():
            save(root / name / f"{name}_{axis}_{phase}", heart[view][..., frame])
            save(root / name / f"{name}_{axis}_{phase}_gt", SWAPPED[heart[f"{view}_gt"][..., frame]])
        if cine:
            save(root / name / f"{name}_{axis}_CINE", heart[view])
    return {"SUBJECT_CODE": name, "DISEASE": label}


def loose(root, name, label, heart, cine):
    """One slice as (x, y, time), in NIfTI or NRRD."""
    for ending in ("", "_gt"):
        image = sitk.GetImageFromArray(heart[f"sax{ending}"][:, :, 1].T)
        image.SetSpacing([6, 6, 1])
        sitk.WriteImage(image, root / f"{name}{ending}{'.nii' if cine else '.nrrd'}")
    return {"subject": name, "label": label}


def dicom(root, name, label, heart, cine):
    stack, tags = heart["sax"].astype(np.uint16), {"PatientID": name, "AccessionNumber": f"A{name}"}
    affine = dicoms.grid("sax", stack.shape, (6, 6), 24)
    dicoms.save(root / name, dicoms.datasets(stack, affine, "series" if cine else "enhanced", **tags))
    nib.save(nib.Nifti1Image(heart["sax_gt"], dicoms.ras(affine)), mask := root.parent / f"{name}.nii")
    return {"patient": name, "label": label, "mask": mask}


@pytest.fixture(scope="module")
def hearts(tmp_path_factory):
    views = ("sax", "4ch")
    folder = write_phantom(tmp_path_factory.mktemp("hearts"), 4, views=views, frames=4, spacing=6, masks="ed_es")
    return [
        {name: np.asarray(nib.load(subject / f"{name}.nii.gz").dataobj)[:, :, ::2] for name in names}
        for subject in sorted(folder.glob("phantom*"))
        for names in [(*views, *(f"{view}_gt" for view in views))]
    ]


@pytest.fixture(scope="module", params=[acdc, mnms, mnms2, loose, dicom])
def layout(request, hearts, tmp_path_factory):
    """Two patients of each class. The second class has the layout's other form, such as ED and ES without a cine."""
    (root := tmp_path_factory.mktemp("layout") / "data").mkdir()
    rows = [request.param(root, f"00{k + 1}", ("NOR", "DCM")[k % 2], h, k % 2 == 0) for k, h in enumerate(hearts)]
    if all(rows):
        table = "dataset_information.csv" if request.param in (mnms, mnms2) else "subjects.csv"
        pd.DataFrame(rows).to_csv(root / table, index=False)
    return root


@pytest.mark.parametrize("bundle", SETTINGS)
def test_a_cardiac_bundle_trains_to_its_last_step(bundle, layout, starter, tmp_path):
    drawing = {} if (layout / "training").exists() else {"report#sections": []}  # slow, so for ACDC alone
    outlining = {"segmenter": str(starter)} if bundle == MOVID else {}
    run = train(bundle, layout, tmp_path, **BRIEF | SETTINGS[bundle] | drawing | outlining)
    assert (metrics_of(run)["about"]["trained_on"], metrics_of(run)["about"]["subjects"]) == (2, 2)
    assert (run / "report.html").is_file() and not (run / "errors.csv").exists()
    written = list(run.glob("*/*_gradcam.nii.gz")) + list(run.glob("*/*_seg.nii.gz"))
    assert len({file.parent for file in written}) == (0 if bundle == MAE else 2)
    for file in written:
        for source in layout.rglob(f"{file.name.rpartition('_')[0]}.n*"):
            sizes = [np.trim_zeros(np.subtract(sitk.ReadImage(path).GetSize(), 1), "b") for path in (source, file)]
            np.testing.assert_array_equal(*sizes)


@pytest.mark.parametrize("kind", ["series", "pictures"])
def test_medidl_trains_to_its_last_step_on_loose_files(kind, tmp_path):
    folder, settings = write_connectomes(tmp_path / "data", 12), {"explain": 1, "epoch_subjects": 8}
    table = pd.read_csv(folder / "subjects.csv")
    files = [folder / name for name in table.pop("image")]
    table.assign(subject=[file.stem for file in files]).to_csv(folder / "subjects.csv", index=False)
    if kind == "pictures":
        settings |= {"encoder": "pixels", "image_side": 32}
        for file in files:
            PIL.Image.fromarray((np.load(file) > 0).astype(np.uint8) * 200).save(file.with_suffix(".png"))
            file.unlink()
    run = train("medidl_classification", folder, tmp_path / "run", **BRIEF | settings)
    assert pd.read_csv(run / "predictions.csv")["prediction"].count() == 6
    assert metrics_of(run)["counterfactual"]["subjects"] == 1 and (run / "report.html").is_file()
