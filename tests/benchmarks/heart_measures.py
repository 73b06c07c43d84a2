"""The measurements and their checks on ACDC's training patients: agreement with the experts, and rates of flags.

python tests/benchmarks/heart_measures.py ../shared/data OUT

Finished steps are kept. stack_faults.py scores the checks on spoiled stacks.
"""

import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.stats import binomtest

sys.path.insert(0, str(Path(__file__).parents[2]))

from custom.files import read_csv
from custom.heart.cycle import holds_both_phases
from custom.heart.direction import apex_first
from custom.heart.wall import ray_angles
from custom.results.segmentation import COMPARED, measurement_pairs
from tests.commands import BUNDLES, evaluate, infer, metrics_of
from tests.hearts import examine_heart

STARTER, PHASES, NO_REPORT = BUNDLES / "cardiac_segmentation", {"ED": 0, "ES": 1}, {"report#sections": []}


def rate(hits):
    low, high = binomtest(int(np.sum(hits)), len(hits)).proportion_ci()
    return f"{np.sum(hits)} of {len(hits)} ({100 * low:.0f} to {100 * high:.0f}%)"


def once(command, data, out):
    return out if (out / "metrics.json").exists() else command(STARTER, data, out, **NO_REPORT)


def pair(folder, ending):
    files = [nib.load(file) for file in sorted(folder.glob(f"*_frame??{ending}.nii.gz"))]
    return np.stack([np.asarray(file.dataobj) for file in files], 3).astype(np.uint8), files[0].header.get_zooms()


def agreement(training, out):
    metrics, pairs = metrics_of(out), measurement_pairs(out).dropna()
    for name in (name for name in COMPARED if f"{name}_mae" in metrics):  # ACDC has no long axes
        rows, (low, high) = pairs[pairs["measure"] == name], metrics["intervals"][f"{name}_mae"]
        error = f"{metrics[f'{name}_mae']:.1f} ({low:.1f} to {high:.1f})"
        bias, r = (rows["found"] - rows["true"]).mean(), rows["found"].corr(rows["true"])
        print(f"{name}: n {len(rows)}, experts {rows['true'].mean():.1f}, error {error}, bias {bias:+.1f}, r {r:.2f}")
    found, true, upright, winding = [], [], [], []
    for folder in sorted(training.glob("patient*")):
        for kept, (masks, spacing) in ((found, pair(out / folder.name, "_seg")), (true, pair(folder, "_gt"))):
            ed, es = examine_heart(masks, spacing, PHASES).segments.T
            kept.append([ed, es, 100 * (es / ed - 1)])
        masks, spacing = pair(out / folder.name, "_seg")
        upright.append(apex_first(masks) is False and apex_first(masks[:, :, ::-1]) is True)
        winding.append(np.diff(ray_angles(masks[::-1, :, :, 0], spacing))[0] > 0)
    for index, name in enumerate(("segments at ED, mm", "segments at ES, mm", "segments' thickening, %")):
        ours, theirs = (pd.DataFrame(np.array(kept)[:, index]) for kept in (found, true))
        errors = (ours - theirs).abs().mean(axis=1).dropna()
        means = np.random.default_rng(0).choice(errors, (2000, len(errors))).mean(1)
        error = f"{errors.mean():.1f} ({np.percentile(means, 2.5):.1f} to {np.percentile(means, 97.5):.1f})"
        bias, r = (ours - theirs).mean(axis=None), ours.stack().corr(theirs.stack())
        print(
            f"{name}: n {len(errors)}, experts {theirs.mean(axis=None):.1f}, error {error}, bias {bias:+.1f}, r {r:.2f}"
        )
    print("apex told:", rate(upright), "; anterior wall told in a mirror image:", rate(winding))
    for name in ("measurements", "reference_measurements"):
        table = read_csv(out / f"{name}.csv")
        print(f"{name}: blank LV EF {table['lv_ef'].isna().sum()}, blank RV EF {table['rv_ef'].isna().sum()}")
        print("  ", table["flags"].dropna().astype(str).str.split().explode().value_counts().to_dict())


def cycles(out):
    volumes = read_csv(out / "volumes.csv")
    curves = [rows["lv"].to_numpy() for _, rows in volumes[volumes["scan"].str.endswith("4d")].groupby("subject")]
    print("whole cines taken for a part:", rate([not holds_both_phases(curve) for curve in curves]))
    for name, starts in (("first frames", lambda curve: [0]), ("any run of frames", lambda curve: range(len(curve)))):
        parts = [(c, c[a:b]) for c in curves for a in starts(c) for b in range(a + 2, len(c) + 1)]
        wrong = [part for curve, part in parts if curve.min() / curve.max() + 0.05 < part.min() / part.max() < 0.97]
        print(f"{name}, 5 points low, passed: {np.mean([holds_both_phases(p) for p in wrong]):.1%} of {len(wrong)}")


if __name__ == "__main__":
    cardiac, out = Path(sys.argv[1]) / "cardiac", Path(sys.argv[2])
    training = cardiac / "acdc" / "training"
    agreement(training, once(evaluate, training, out / "0"))
    cycles(once(infer, cardiac / "acdc_cine_cropped", out / "cines"))
