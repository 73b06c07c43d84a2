"""MedIDL's checks on connectomes that need a cohort made for them. Run it from the repository's root.

python -m tests.benchmarks.connectome_checks shortcut DATA/abide OUT  sites that predict the label in training only
python -m tests.benchmarks.connectome_checks heads DATA/abide OUT     what each head does, and what is lost without it
python -m tests.benchmarks.connectome_checks baseline DATA/abide CV   tuned tangent regression on a study's folds
python -m tests.benchmarks.connectome_checks small DATA/abide OUT     MedIDL and that regression on 200 subjects
python -m tests.benchmarks.connectome_checks scale SUBJECTS OUT       time and memory on generated connectomes
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import GridSearchCV, KFold

from custom.data import write_connectomes
from custom.files import read_npz
from custom.metrics.probes import probe
from custom.metrics.subgroups import wilson
from custom.networks import TangentEncoder
from custom.transforms.correlations import denoised, pearson
from tests.commands import metrics_of, study, train

BUNDLE = "medidl_classification"
BRIEF = {"explain": 0, "tracking_uri": "off", "report": "$lambda folder, metrics: None"}


def _table(data):
    table = pd.read_csv(Path(data) / "subjects.csv")
    return table.assign(image=[str((Path(data) / path).resolve()) for path in table["image"]])


def shortcut(data, out):
    """Half of the sites give mostly patients to training, and the others mostly controls; testing gets the rest."""
    table = _table(data)
    agrees = table["site"].isin(table["site"].value_counts().index[::2]) == (table["label"] == "autism")
    draws = np.random.default_rng(2).random(len(table))
    table["split"] = np.where(draws < np.where(agrees, 0.85, 0.15), "train", "test")
    out.mkdir(parents=True)
    table.to_csv(out / "subjects.csv", index=False)
    for name, settings in {"default": {}, "three": {"covariates": "age,sex,site"}, "none": {"erasure": False}}.items():
        found = metrics_of(train(BUNDLE, out / "subjects.csv", out / name, seed=2, **settings | BRIEF))
        print(
            f"{name}: AUROC {found['auroc']:.3f} {np.round(found['intervals']['auroc'], 3)}", found["audit"]["verdict"]
        )


def heads(data, out):
    """Held out are a fifth of the subjects, and all of the largest site, whose scans are cut in two."""
    table = _table(data)
    cut = table["site"] == table["site"].mode()[0]
    others = table[~cut].assign(split=np.where(np.random.default_rng(7).random((~cut).sum()) < 0.2, "test", "train"))
    halves = [table[cut].assign(subject=table["subject"] + half, split="test") for half in "ab"]
    out.mkdir(parents=True)
    for number, half in enumerate(halves):
        for name, path in zip(half["subject"], half["image"], strict=True):
            np.save(out / f"{name}.npy", np.array_split(np.load(path), 2)[number])
        half["image"] = half["subject"] + ".npy"
    pd.concat([others, *halves]).to_csv(out / "subjects.csv", index=False)
    tested = others[others["split"] == "test"]
    for name in ("all", "individual_head", "covariate_head"):
        settings = BRIEF | {"seed": 7, "steps#audit": False} | ({} if name == "all" else {name: False})
        arrays = read_npz(train(BUNDLE, out / "subjects.csv", out / name, **settings) / "embeddings.npz")
        for key in (key for key in ("disease", "covariate", "individual") if key in arrays):
            rows = pd.DataFrame(arrays[key], arrays["subject"])
            nearest = cosine_similarity(*(rows.loc[half["subject"]] for half in halves)).argmax(1)
            found, embedded = nearest == np.arange(len(nearest)), rows.loc[tested["subject"]].to_numpy()
            site, age = (
                probe(
                    embedded, tested[column].to_numpy(), tested["subject"].tolist(), categorical=column == "site"
                ).score
                for column in ("site", "age")
            )
            print(
                f"{'all heads' if name == 'all' else 'no ' + name}, {key}: other half {found.mean():.2f} "
                f"{np.round(wilson(found), 2)}, site {site:.2f}, age R² {age:.2f}"
            )


def baseline(data, folder):
    """Ridge regression on tangent edges, with its penalty chosen on inner folds, and nothing erased.

    Both models are scored on the subjects that MedIDL answered.
    """
    table = _table(data).merge(pd.read_csv(folder / "predictions.csv")[["subject", "fold", "p_autism"]])
    labels, series = (table["label"] == "autism").to_numpy(), [np.load(path) for path in table["image"]]
    kinds = {
        "Ledoit-Wolf": (0, [pearson(one, ledoit_wolf=True) for one in series]),
        "denoised and shrunk": (0.6, [pearson(denoised(*pair)) for pair in zip(series, table["tr"], strict=True)]),
    }
    for name, (shrinkage, matrices) in kinds.items():
        graphs, scores = torch.tensor(np.stack(matrices), dtype=torch.float32)[:, None], np.zeros(len(table))
        for held in (table["fold"].to_numpy() == fold for fold in table["fold"].unique()):
            encoder = TangentEncoder(graphs.shape[1:], shrinkage)
            encoder.fit_inputs(graphs[~held])
            features = torch.cat([encoder(batch) for batch in graphs.split(32)])
            features -= features[~held].mean(0)
            kernel = (features @ features[~held].T / features[~held].square().sum(1).mean()).double().numpy()
            search = GridSearchCV(
                KernelRidge(kernel="precomputed"),
                {"alpha": np.logspace(-2, 1, 7)},
                scoring=lambda model, rows, truth: roc_auc_score(truth > 0, model.predict(rows)),
                cv=KFold(5, shuffle=True, random_state=0),
            )
            scores[held] = search.fit(kernel[~held], labels[~held] - labels[~held].mean()).predict(kernel[held])
        ours, answered = table["p_autism"].to_numpy(), np.flatnonzero(table["p_autism"].notna())
        draws = [answered, *np.random.default_rng(0).choice(answered, (500, len(answered)))]
        pairs = np.array([[roc_auc_score(labels[rows], model[rows]) for model in (scores, ours)] for rows in draws])
        auroc, lead = pairs[0, 0], pairs[0, 1] - pairs[0, 0]
        ends = np.quantile([pairs[1:, 0], np.diff(pairs[1:])[:, 0]], [0.025, 0.975], 1)
        print(f"{name}: AUROC {auroc:.3f} {ends[:, 0].round(3)}; MedIDL leads by {lead:.3f} {ends[:, 1].round(3)}")


def small(data, out):
    out.mkdir(parents=True)
    _table(data).sample(200, random_state=7).to_csv(out / "subjects.csv", index=False)
    found = metrics_of(
        study("CrossValidation", BUNDLE, out / "subjects.csv", out / "cv", seed=7, covariates="age,sex,site", **BRIEF)
    )
    print(
        {
            name: (round(found[name], 3), np.round(found["intervals"][name], 3))
            for name in ("auroc", "declined", "coverage")
        }
    )
    baseline(data, out / "cv")


def scale(subjects, out):
    """One whole training run, in a process of its own."""
    data, start = write_connectomes(out / "data", int(subjects), regions=32, frames=60), time.process_time()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    train(BUNDLE, data, out / "run", tracking_uri="off", cache_dir=str(out / "cache"))
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{subjects} subjects: {seconds:.0f} CPU s; peak {peak / 1024:.0f} MB, from {before / 1024:.0f}")


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2], Path(sys.argv[3]))
