"""Compare a repeated cross-validation on FreeSurfer's tables with a plain ridge regression on the same folds.

python -m tests.benchmarks.table_ridge $DATA/abide_freesurfer CV

The regression reads the standardised measures, erases nothing, and chooses its penalty by leave-one-out. Both models
are scored on the subjects that MedIDL answered. The intervals resample subjects, the same ones in every split.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from custom.metrics.scores import interval, patient_weights, weighted_scores

if __name__ == "__main__":
    files = sorted(Path(sys.argv[1]).glob("*.tsv"))
    measures = pd.concat([pd.read_csv(file, sep="\t", index_col=0) for file in files], axis=1)
    rows, aurocs = pd.read_csv(Path(sys.argv[2]) / "predictions.csv", index_col="subject"), []
    weights = np.vstack([np.ones(len(measures)), patient_weights(measures.index)])
    for _, table in rows.groupby(rows.groupby("subject").cumcount()):
        table = table.loc[measures.index]
        labels, ridge = (table["label"] == "autism").to_numpy(int), np.zeros(len(table))
        for held in (table["fold"].to_numpy() == fold for fold in table["fold"].unique()):
            model = make_pipeline(StandardScaler(), RidgeCV(np.logspace(1, 4, 7)))
            ridge[held] = model.fit(measures.to_numpy()[~held], labels[~held]).predict(measures.to_numpy()[held])
        answered = table["p_autism"].notna().to_numpy()
        pairs = (np.stack([1 - p, p], axis=1)[answered] for p in (table["p_autism"].to_numpy(), ridge))
        aurocs.append([weighted_scores(labels[answered], pair, weights[:, answered])["auroc"] for pair in pairs])
    ours, plain = np.swapaxes(aurocs, 0, 1)  # each (repeats, 1 + resamples)
    for name, values in {"MedIDL": ours, "ridge": plain, "difference": ours - plain}.items():
        mean = values.mean(0)
        print(f"{name}: {mean[0]:.3f} {np.round(interval(mean[1:]), 3)}; by split {values[:, 0].round(3)}")
