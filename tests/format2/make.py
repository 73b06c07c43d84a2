"""Makes the archives beside it, when run from a checkout of commit 96b65ba with the name of a new folder."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import nibabel as nib
import numpy as np
import pandas as pd
import PIL.Image

from custom.__main__ import main
from custom.data import read_image, write_connectomes, write_phantom
from custom.engines.checkpoints import Checkpoints
from tests.commands import evaluate, infer, train
from tests.data import dicoms

TINY = {"size": "tiny", "epochs": 2, "validation_fraction": 0.25, "tracking_uri": "off"}
CLIPS = {"image_size": [32, 32], "frames": 4}
BRIEF = {"latent_size": 8, "epoch_subjects": 0, "explain": 1}
# By name: the bundle, its overlays, its cohort and its settings.
RECIPES = {
    "segmentation": ("cardiac_segmentation", [], "cines", {"steps_per_epoch": 120, "poses": 1, "views": "sax"}),
    "mae": ("mae_pretraining", [], "cines", CLIPS),
    "movid": ("movid_classification", [], "cines", CLIPS | {"poses": 2, "anatomy_steps": 60}),
    "medidl": ("medidl_classification", [], "graphs", BRIEF),
    "logistic": ("medidl_classification", ["logistic.json"], "graphs", {}),
    "xray": ("medidl_classification", [], "xrays", BRIEF | {"encoder": "pixels", "image_side": 32}),
    "t1": ("medidl_classification", [], "brains", BRIEF | {"encoder": "cnn", "image_side": 16, "prepared": True}),
}


def write_pictures(folder, shape, ending):
    """Sixteen noisy pictures, of which every second has a bright patch."""
    folder.mkdir(parents=True)
    rng, rows = np.random.default_rng(0), []
    for index in range(16):
        picture, file = rng.normal(100, 10, shape), folder / f"{index}{ending}"
        picture[3:9, 5:11] += 70 * (index % 2)
        picture = picture.clip(0, 255).astype(np.uint8)
        nib.save(nib.Nifti1Image(picture, np.eye(4)), file) if shape[2:] else PIL.Image.fromarray(picture).save(file)
        rows.append((f"s{index}", file.name, ("control", "patient")[index % 2], "FM"[index % 4 < 2]))
    pd.DataFrame(rows, columns=["subject", "image", "label", "sex"]).to_csv(folder / "subjects.csv", index=False)
    return folder


def write_studies(folder, cines):
    """Two phantoms as NIfTI, and the first again as DICOM."""
    cine = read_image(cines / "phantom001" / "sax.nii.gz")
    grid = dicoms.grid("sax", cine.array.shape, cine.spacing[:2], cine.spacing[2])
    dicoms.save(folder / "dicom", dicoms.datasets(cine.array.astype(np.uint16), grid))
    files = {"plain": "../new_cines/phantom001/sax.nii.gz", "edited": "../new_cines/phantom002/sax.nii.gz"}
    rows = [{"subject": name, "sax": file, "sex": "F", "height": 170, "weight": 70} for name, file in files.items()]
    table = pd.DataFrame([*rows, {"subject": "dicom", "sax": "dicom"}]).assign(ed_frame=1, es_frame=3)
    table.to_csv(folder / "subjects.csv", index=False)
    return folder


def thin_the_wall(mask):
    """As a reader would: the myocardium of the middle slice becomes LV."""
    file = nib.load(mask)
    voxels = np.array(file.dataobj)
    middle = voxels[:, :, voxels.shape[2] // 2]
    middle[middle == 2] = 3
    nib.save(nib.Nifti1Image(voxels, file.affine, file.header), mask)


def stop_after_saving(save):
    def stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    return stop


if __name__ == "__main__":
    out = Path(sys.argv[1])
    small = {"views": ["sax", "4ch"], "frames": 4, "masks": "ed_es"}
    data = {
        "cines": write_phantom(out / "cines", 12, **small),
        "graphs": write_connectomes(out / "graphs", 16, seed=12),
        "xrays": write_pictures(out / "xrays", (40, 48), ".png"),
        "brains": write_pictures(out / "brains", (16, 14, 12), ".nii.gz"),
    }
    new = data | {"cines": write_phantom(out / "new_cines", 2, seed=1, **small)}
    for name, (bundle, overlays, cohort, settings) in RECIPES.items():
        if name == "movid":  # the starter is too large to keep
            settings = settings | {"start_from": str(out / "segmentation" / "run" / "models" / "model.pt")}
        run = train(bundle, data[cohort], out / name / "run", *overlays, **TINY | settings)
        infer(run, new[cohort], out / name / "predicted")
        evaluate(run, new[cohort], out / name / "evaluated", tracking_uri="off")
    with patch.object(Checkpoints, "_save", stop_after_saving(Checkpoints._save)), suppress(SystemExit):
        train("medidl_classification", data["graphs"], out / "stopped", **TINY | BRIEF)

    studies = write_studies(out / "studies", new["cines"])
    main(["segment", str(studies), str(out / "segmented"), "--bundle", str(out / "segmentation" / "run")])
    thin_the_wall(out / "segmented" / "edited" / "sax_seg.nii.gz")
    main(["measure", str(out / "segmented")])

    kept = out.with_name("stored")
    bulky = shutil.ignore_patterns("cines", "figures", "*.html", "*cam.nii.gz", "*view.npz", "*ion.npz", "examples.npz")
    shutil.copytree(out, kept, ignore=bulky)
    shutil.rmtree(kept / "movid" / "evaluated" / "models")
    shutil.copytree(out / "segmented", kept / "segmented", dirs_exist_ok=True)
    for folder in list(kept.iterdir()):
        shutil.make_archive(str(folder), "xztar", kept, folder.name)
