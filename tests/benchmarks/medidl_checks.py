"""MedIDL's checks that need a cohort made for them, or a second opinion. Run it from the repository's root.

python -m tests.benchmarks.medidl_checks t1 DATA/ixi_t1 OUT       plant atrophy in copies of the scans, and find it
python -m tests.benchmarks.medidl_checks probes CV                scikit-learn's probes, and the covariates alone
"""

import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.spatial.transform import Rotation
from sklearn import ensemble, linear_model, metrics
from sklearn.model_selection import KFold, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from custom.data import read_cohort, read_image
from custom.targets.scored import read_labelled
from custom.transforms.registration import GRID, register
from tests.commands import metrics_of, study

BUNDLE = "medidl_classification"
HIPPOCAMPUS = np.array([26.0, -20.0, -16.0])  # MNI millimetres, on the right
RADIUS, COPIES = 20.0, 6


def _atrophied(volume, region, share):
    """Fluid takes the place of `share` of the region's grey matter, from the fluid's side."""
    fluid, grey, pale = np.quantile(volume[region], [0.02, 0.4, 0.6])
    border = (volume - ndimage.minimum_filter(volume, 3)) * (region & (volume < pale))
    return volume - border * share * 0.5 * region.sum() * (grey - fluid) / border.sum()


def t1(data, out):
    """Copies of each head differ in pose, bias field and noise. Half lose 15 to 25% of the medial temporal grey."""
    (out / "data").mkdir(parents=True)
    rows, rng = [], np.random.default_rng(7)
    for subject in read_cohort(data):
        image, head = read_image(subject["scans"][0]["source"]), subject["subject"]
        volume, voxels = image.array[..., 0], np.indices(image.array.shape[:3]).transpose(1, 2, 3, 0)
        places, middle = (
            nib.affines.apply_affine(GRID @ np.linalg.inv(register(image)[0]), voxels),
            voxels.mean((0, 1, 2)),
        )
        places[..., 0] = abs(places[..., 0])
        region = np.linalg.norm(places - HIPPOCAMPUS, axis=-1) < RADIUS
        for copy in range(COPIES):
            array = _atrophied(volume, region, copy % 2 * rng.uniform(0.15, 0.25))
            turn = Rotation.from_rotvec(rng.normal(0, 0.04, 3)).as_matrix()
            array = ndimage.affine_transform(array, turn, middle - turn @ middle + rng.normal(0, 1, 3), order=1)
            array *= np.exp((voxels / middle - 1) @ rng.normal(0, 0.12, 3))
            array = abs(array + rng.normal(0, 0.02 * volume[region].mean(), array.shape))
            nib.save(nib.Nifti1Image(array.astype(np.float32), image.affine), out / "data" / f"{head}_{copy}.nii")
            rows.append((f"{head}_{copy}", head, f"{head}_{copy}.nii", ("control", "atrophy")[copy % 2], True))
    columns = ["subject", "patient", "image", "label", "synthetic"]
    pd.DataFrame(rows, columns=columns).to_csv(out / "data" / "subjects.csv", index=False)
    folder = study("CrossValidation", BUNDLE, out / "data", out / "cv", seed=7, explain=1, tracking_uri="off")
    found = metrics_of(folder)
    for name in ("auroc", "sensitivity", "specificity"):
        print(f"{name}: {found[name]:.2f} {np.round(found['intervals'][name], 2)}")
    print(found["audit"]["verdict"], found["counterfactual"], pd.read_csv(folder / "clusters.csv")[:5], sep="\n")


def probes(folder):
    """Probes are cross-validated inside each fold's held-out subjects, and the folds averaged."""
    table, labels, _, _ = read_labelled(folder)
    columns = [name for name in ("age", "sex", "site", "view") if name in table]
    model = make_pipeline(StandardScaler(), linear_model.LogisticRegression())
    alone = cross_val_predict(
        model, pd.get_dummies(table[columns]), labels, cv=PredefinedSplit(table["fold"]), method="predict_proba"
    )
    print(
        f"{columns} alone: AUROC {metrics.roc_auc_score(labels, alone[:, 1]):.3f}, "
        f"accuracy {np.mean(alone.argmax(1) == labels):.3f}"
    )
    balanced, trees = {"class_weight": "balanced"}, {"n_estimators": 30, "min_samples_leaf": 3, "random_state": 0}
    classifiers = [
        linear_model.LogisticRegression(max_iter=300, **balanced),
        ensemble.RandomForestClassifier(**trees, **balanced),
    ]
    regressors = [linear_model.RidgeCV(np.logspace(-1, 4)), ensemble.RandomForestRegressor(max_features=0.3, **trees)]
    with np.load(folder / "embeddings.npz") as arrays:
        for embedding, target in [(e, t) for e in ("disease", "covariate") if e in arrays for t in columns]:
            score = metrics.r2_score if target == "age" else metrics.balanced_accuracy_score
            for model in regressors if target == "age" else classifiers:
                pipeline, splits = make_pipeline(StandardScaler(), model), KFold(5, shuffle=True, random_state=0)
                scores = [
                    score(
                        fold[target],
                        cross_val_predict(pipeline, arrays[embedding][fold["row"]], fold[target], cv=splits),
                    )
                    for _, fold in table.groupby("fold")
                ]
                print(f"{target} from {embedding}, {type(model).__name__}: {np.mean(scores):.3f}")


if __name__ == "__main__":
    {"t1": t1, "probes": probes}[sys.argv[1]](*map(Path, sys.argv[2:]))
