"""Makes the archives beside it, when run from a checkout of commit d634a0b with the name of a new folder."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from custom.data import write_connectomes, write_phantom
from custom.engines import Checkpoints
from tests.commands import evaluate, infer, train

TINY = {"size": "tiny", "epochs": 2, "validation_fraction": 0.25, "tracking_uri": "off"}
CLIPS = {"image_size": [32, 32], "frames": 4}
GRAPHS = {"latent_size": 8, "epoch_subjects": 0, "explain": 1}
# By name: the bundle, its overlays, its cohort and its settings.
RECIPES = {
    "mae": ("mae_pretraining", [], "cines", CLIPS),
    "movid": ("movid_classification", [], "cines", CLIPS | {"poses": 2}),
    "segmentation": (
        "cardiac_segmentation",
        [],
        "cines",
        {"steps_per_epoch": 60, "spacing": 3, "patch_size": [48, 48, 1]},
    ),
    "medidl": ("medidl_classification", [], "graphs", GRAPHS),
    "logistic": ("medidl_classification", ["logistic.json"], "graphs", {}),
}


def stop_after_saving(save):
    def stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    return stop


if __name__ == "__main__":
    out = Path(sys.argv[1])
    small = {"views": ["sax"], "frames": 4, "masks": "ed_es"}
    data = {"cines": write_phantom(out / "cines", 8, **small), "graphs": write_connectomes(out / "graphs", 16, seed=12)}
    new = {"cines": write_phantom(out / "new_cines", 2, seed=1, **small), "graphs": data["graphs"]}
    for name, (bundle, overlays, cohort, settings) in RECIPES.items():
        run = train(bundle, data[cohort], out / name / "run", *overlays, **TINY | settings)
        infer(run, new[cohort], out / name / "predicted")
        evaluate(run, new[cohort], out / name / "evaluated", tracking_uri="off")
    with patch.object(Checkpoints, "_save", stop_after_saving(Checkpoints._save)), suppress(SystemExit):
        train("medidl_classification", data["graphs"], out / "stopped", **TINY | GRAPHS)

    kept = out.with_name("stored")
    bulky = shutil.ignore_patterns(
        "cines", "figures", "*.html", "*_gradcam.nii.gz", "phantom*.npz", "*ion.npz", "*_preview.npz", "examples.npz"
    )
    shutil.copytree(out, kept, ignore=bulky)
    for folder in list(kept.iterdir()):
        shutil.make_archive(str(folder), "xztar", kept, folder.name)
