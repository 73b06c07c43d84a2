"""MedIDL's checks that need a cohort made for them, or a second opinion. Run it from the repository's root.

python -m tests.benchmarks.medidl_checks t1 DATA/ixi_t1 OUT       register the scans, plant a change, and find it
python -m tests.benchmarks.medidl_checks shortcut DATA/abide OUT  real sites that predict the label in training only
python -m tests.benchmarks.medidl_checks probes CV                scikit-learn's probes, and the covariates alone
"""

import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model, metrics
from sklearn.model_selection import KFold, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from custom.audit.scored import read_labelled
from custom.data import read_cohort, read_image
from custom.transforms.registration import GRID, register, resample
from tests.commands import metrics_of, train

BUNDLE = "medidl_classification"
LESION = np.array([28.0, -10.0, 28.0])  # MNI millimetres, in the right white matter
LESION_RADIUS = 12.0


def t1(data, out):
    """Each head appears with and without a dark sphere. The last two heads are held out."""
    from nilearn.datasets import load_mni152_gm_template, load_mni152_wm_template

    grey, white = (
        resample(file.get_fdata(dtype=np.float32), np.linalg.inv(file.affine) @ GRID, (96,) * 3) > 0.9
        for file in (load_mni152_gm_template(), load_mni152_wm_template())
    )
    (out / "data").mkdir(parents=True)
    rows, cohort, spheres = [], read_cohort(data), {}
    for index, subject in enumerate(cohort):
        image, name = read_image(subject["scans"][0]["source"]), subject["subject"]
        volume, (voxels, agreement) = image.array[..., 0], register(image)
        aligned = resample(volume, voxels, (96,) * 3)
        tissue = metrics.roc_auc_score(white[white | grey], aligned[white | grey])
        print(
            f"{name}: agreement {agreement:.2f}; intensity tells the atlas's white from grey matter, AUROC {tissue:.2f}"
        )
        places = nib.affines.apply_affine(GRID @ np.linalg.inv(voxels), np.indices(volume.shape).transpose(1, 2, 3, 0))
        spheres[name] = np.linalg.norm(places - LESION, axis=-1) < LESION_RADIUS
        for label, array in {"control": volume, "lesion": volume * (1 - 0.5 * spheres[name])}.items():
            nib.save(nib.Nifti1Image(array.astype(np.float32), image.affine), out / "data" / f"{name}_{label}.nii")
            split = "test" if index >= len(cohort) - 2 else "train"
            rows.append((f"{name}_{label}", name, f"{name}_{label}.nii", label, split, True))
    columns = ["subject", "patient", "image", "label", "split", "synthetic"]
    pd.DataFrame(rows, columns=columns).to_csv(out / "data" / "subjects.csv", index=False)
    run = train(BUNDLE, out / "data", out / "run", tracking_uri="off")
    print(pd.read_csv(run / "predictions.csv"))
    for path in run.glob("*/*_saliency.nii.gz"):
        heat, sphere = nib.load(path).get_fdata(), spheres[path.parent.name.removesuffix("_lesion")]
        print(
            f"{path.parent.name}: peak in the lesion {sphere.flat[heat.argmax()]}; "
            f"share of heat {heat[sphere].sum() / heat.sum():.2f}"
        )


def shortcut(data, out):
    """Half of the sites give mostly patients to training, and the others mostly controls; testing gets the rest."""
    table = pd.read_csv(data / "subjects.csv")
    table["image"] = [str((data / path).resolve()) for path in table["image"]]
    sites = table["site"].value_counts().index
    agrees = table["site"].isin(sites[::2]) == (table["label"] == "autism")
    out.mkdir(parents=True)
    for bias in (0.5, 0.85):  # the first has as many subjects, and no shortcut
        draws, cohort = np.random.default_rng(2).random(len(table)), out / f"subjects_{bias}.csv"
        table["split"] = np.where(draws < np.where(agrees, bias, 1 - bias), "train", "test")
        table.to_csv(cohort, index=False)
        for erasure in (True, False):
            settings = {"erasure": erasure, "explain": 0, "seed": 2, "tracking_uri": "off"}
            found = metrics_of(train(BUNDLE, cohort, out / f"{bias}_{erasure}", **settings))
            interval, verdict = np.round(found["intervals"]["auroc"], 3), found["audit"]["verdict"]
            print(f"bias {bias}, erasure {erasure}: AUROC {found['auroc']:.3f} {interval}, {verdict}")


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
    {"t1": t1, "shortcut": shortcut, "probes": probes}[sys.argv[1]](*map(Path, sys.argv[2:]))
