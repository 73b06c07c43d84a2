"""Does erasure hold? Each cohort has no disease in it, and its site gives 90% of the labels. Chance is 0.5.

python -m tests.benchmarks.erasure DATA/abide OUT [ENCODER ...]
"""

import contextlib
import io
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from custom.transforms.correlations import pearson
from tests.commands import metrics_of, train

DRAWS, TRAINED, TESTED, REGIONS = 10, 128, 128, 30
BRIEF = {"explain": 0, "tracking_uri": "off", "cache_dir": None, "steps#audit": False}
BRIEF["report"] = "$lambda folder, metrics: None"


def generated(sites, rng, abide):
    """One site's scanner adds a signal of its own to the regions."""
    networks, scanner = 0.5 * rng.normal(size=(4, REGIONS)), 0.7 * rng.normal(size=(1, REGIONS))
    mixings = [np.concatenate([networks, site * scanner, np.eye(REGIONS)]) for site in (0, 1)]
    return [pearson(rng.normal(size=(100, REGIONS + 5)) @ mixings[site]) for site in sites]


def real(sites, rng, abide):
    """Real subjects of ABIDE's two largest sites or of all the others, in some of their regions. Labels are made."""
    table, regions = pd.read_csv(abide / "subjects.csv"), rng.permutation(200)[:REGIONS]
    large = table["site"].isin(table["site"].value_counts().index[:2])
    waiting = [list(rng.permutation(table["image"][large == site])) for site in (0, 1)]
    return [pearson(np.load(abide / waiting[site].pop())[:, regions].astype(float)) for site in sites]


def auroc(family, draw, abide, folder, encoder):
    rng, count = np.random.default_rng(500 + draw), TRAINED + TESTED
    labels = np.arange(count) % 2
    sites = np.where(rng.random(count) < 0.9, labels, 1 - labels)
    folder.mkdir(parents=True)
    for number, matrix in enumerate(family(sites, rng, abide)):
        np.save(folder / f"{number}.npy", matrix + np.eye(REGIONS))
    table = pd.DataFrame({"subject": range(count), "label": labels, "site": np.array(["a", "b"])[sites]})
    table["image"], table["split"] = table["subject"].astype(str) + ".npy", ["train"] * TRAINED + ["test"] * TESTED
    table.to_csv(folder / "subjects.csv", index=False)
    with contextlib.redirect_stdout(io.StringIO()):
        run = train("medidl_classification", folder / "subjects.csv", folder / "run", encoder=encoder, **BRIEF)
    found = metrics_of(run)["auroc"]
    shutil.rmtree(folder)
    return found


if __name__ == "__main__":
    abide, out = map(Path, sys.argv[1:3])
    for encoder in sys.argv[3:] or ["region_gin", "tangent"]:
        for family in (generated, real):
            found = np.array([auroc(family, draw, abide, out / str(draw), encoder) for draw in range(DRAWS)])
            low, high = stats.t.interval(0.95, DRAWS - 1, found.mean(), stats.sem(found))
            print(f"{encoder}, {family.__name__}: {found.mean():.3f} ({low:.3f} to {high:.3f})", found.round(2))
