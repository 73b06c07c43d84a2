"""Generated FreeSurfer tables with known effects."""

import numpy as np
import pandas as pd

STRUCTURES = ("Lateral-Ventricle", "Thalamus-Proper", "Caudate", "Putamen", "Hippocampus", "Amygdala")
CORTEX = ("cuneus", "entorhinal", "fusiform", "insula", "precentral", "precuneus")


def write_tables(folder, count=150, seed=0, first=0):
    """Patients have a small left hippocampus, the cortex thins with age, and site B reads the putamen as larger.

    Patients also have larger heads, which says nothing of any region.
    """
    rng, names = np.random.default_rng(seed), [f"s{first + n:03}" for n in range(count)]
    ill, site = np.arange(count) % 2, rng.integers(2, size=count)
    age = np.exp(rng.normal(3 + 0.2 * site, 0.35))
    head = 1.5e6 * np.exp(0.1 * ill + rng.normal(0, 0.08, count))
    columns = [f"{side}-{name}" for side in ("Left", "Right") for name in STRUCTURES]
    aseg = pd.DataFrame(np.exp(rng.normal(0, 0.05, (count, len(columns)))) * head[:, None] / 400, names, columns)
    aseg["Left-Hippocampus"] *= 1 - 0.13 * ill
    aseg["Right-Putamen"] *= 1 + 0.2 * site
    aseg["5th-Ventricle"] = 0.0
    aseg["SupraTentorialVol"], aseg["EstimatedTotalIntraCranialVol"] = head * rng.normal(0.7, 0.005, count), head
    folder.mkdir(parents=True, exist_ok=True)
    aseg.round(1).to_csv(folder / "aseg.tsv", sep="\t", index_label="Measure:volume")
    for side in ("lh", "rh"):
        values = rng.normal(2.6, 0.06, (count, len(CORTEX)))
        values[:, -2:] -= 0.4 * (np.log(age)[:, None] - 3)
        table = pd.DataFrame(values, names, [f"{side}_{name}_thickness" for name in CORTEX]).round(3)
        table.assign(eTIV=head.round()).to_csv(folder / f"{side}.txt", sep="\t", index_label=f"{side}.aparc.thickness")
    facts = {"label": np.array(["control", "patient"])[ill], "age": age.round(1), "site": np.array(["A", "B"])[site]}
    pd.DataFrame({"subject": names} | facts).to_csv(folder / "subjects.csv", index=False)
    return folder
