"""How often MedIDL's call changes in silence when a real scan is prepared otherwise, and how often it declines.

python -m tests.benchmarks.familiar_patients series DATA CV/fold0 OUT     a run on DATA/abide, and its held-out subjects
python -m tests.benchmarks.familiar_patients matrices DATA none OUT       trains on 240 of ABIDE's matrices first
python -m tests.benchmarks.familiar_patients films DATA CV/fold0 OUT      a run on DATA/nih_cxr
"""

import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import PIL.Image

from custom.metrics.subgroups import wilson
from custom.transforms.correlations import pearson
from tests.benchmarks.erasure import BRIEF
from tests.benchmarks.preparations import FILMS, MATRICES, SERIES
from tests.commands import infer, train


def share(events):
    low, high = wilson(np.asarray(events))
    return f"{np.mean(events):.1%} ({low:.1%} to {high:.1%}) of {len(events)}"


def held_out(folder, run, count):
    table = pd.read_csv(folder / "subjects.csv")
    table = table[table["subject"].isin(pd.read_csv(run / "predictions.csv")["subject"])].sample(count, random_state=1)
    return table.assign(image=[folder / path for path in table["image"]])


def save(stem, array, picture):
    if not picture:
        np.save(path := stem.with_suffix(".npy"), array)
        return path.name
    grey = 65535 * (array - array.min()) / np.ptp(array)
    PIL.Image.fromarray(grey.round().astype(np.uint16)).save(path := stem.with_suffix(".png"))
    return path.name


def compare(run, out, scans, preparations, picture=False, others=()):
    """`scans` are each an array and any repetition time. `others` are pictures that must all be declined."""
    out.mkdir(parents=True, exist_ok=True)
    rows = []
    for kind, prepare in ({"unchanged": lambda array, *_: array} | preparations).items():
        for number, scan in enumerate(scans):
            image = save(out / f"s{len(rows)}", prepare(*scan), picture)
            rows.append({"kind": kind, "number": number, "image": image, "tr": scan[1] if scan[1:] else None})
    rows += [{"kind": "other", "image": save(out / f"o{k}", one, picture)} for k, one in enumerate(others)]
    table = pd.DataFrame(rows).assign(subject=[f"s{k}" for k in range(len(rows))])
    table[["subject", "image", "tr"]].dropna(axis=1).to_csv(out / "new.csv", index=False)
    infer(run, out / "new.csv", out / "out", **{key: value for key, value in BRIEF.items() if key != "cache_dir"})
    table = table.merge(pd.read_csv(out / "out" / "predictions.csv"), on="subject")
    before = table["number"].map(table.query("kind == 'unchanged'").set_index("number")["prediction"])
    table["declined"] = table["prediction"].isna()
    table["silent"] = ~table["declined"] & before.notna() & (table["prediction"] != before)
    print(table.groupby("kind", sort=False)[["declined", "silent"]].mean().round(2).to_string())
    changed = table[table["kind"].isin(preparations)]
    # A scan's preparations are not independent, so the interval comes from resampling scans.
    by_scan = changed.groupby("number")["silent"].mean().to_numpy()
    low, high = np.quantile(np.random.default_rng(0).choice(by_scan, (2000, len(by_scan))).mean(1), [0.025, 0.975])
    print(f"Changed in silence: {by_scan.mean():.1%} ({low:.1%} to {high:.1%}) of {len(changed)}")
    sure = changed[changed["silent"] & ~changed["candidates"].astype(str).str.contains(";")]
    print(f"With the first call no longer a candidate: {len(sure)}")
    if others:
        print("Other pictures declined:", share(table.query("kind == 'other'")["declined"]))


def series(data, run, out):
    table = held_out(data / "abide", run, 50)
    compare(run, out, [(np.load(row.image).astype(float), row.tr) for row in table.itertuples()], SERIES)


def matrices(data, _, out):
    table = pd.read_csv(data / "abide" / "subjects.csv").sample(440, random_state=1)
    edges = [pearson(np.load(data / "abide" / path).astype(float)) for path in table["image"]]
    out.mkdir(parents=True)
    table["image"] = [save(out / f"m{k}", one + np.eye(len(one)), False) for k, one in enumerate(edges)]
    table.assign(split=["train"] * 240 + ["test"] * 200).drop(columns="tr").to_csv(out / "subjects.csv", index=False)
    run = train("medidl_classification", out / "subjects.csv", out / "run", seed=31, **BRIEF)
    print("Sound matrices declined:", share(pd.read_csv(run / "predictions.csv")["prediction"].isna()))
    compare(run, out / "new", [(one,) for one in edges[-50:]], MATRICES)


def films(data, run, out):
    """The other pictures are heads, as sums through T1 volumes from the side and the front, and slices of hearts."""
    heads = [nib.load(path).get_fdata().squeeze() for path in sorted(data.glob("ixi_t1/images/*"))]
    others = [np.rot90(head.sum(axis)) for head in heads for axis in (0, 2)]
    hearts = sorted(path for path in data.glob("cardiac/acdc/training/**/*.nii.gz") if "_gt" not in path.name)[:32:2]
    others += [nib.load(path).get_fdata()[:, :, 3] for path in hearts]
    scans = [(np.asarray(PIL.Image.open(path), float),) for path in held_out(data / "nih_cxr", run, 40)["image"]]
    compare(run, out, scans, FILMS, picture=True, others=others)


if __name__ == "__main__":
    globals()[sys.argv[1]](*(Path(path).resolve() for path in sys.argv[2:]))
