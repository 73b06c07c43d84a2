"""How often a spoiled stack gives a wrong LV in silence, and how often a sound one loses its LV.

python -m tests.benchmarks.stack_faults ../shared/data OUT [PATIENTS]

All of ACDC's test patients are measured as they are. Each of the first PATIENTS, by default all, also gets every fourth
family of `spoiling`, and the two real cines get those that need a whole beat. Every stack is outlined by the shipped
bundle. A run goes on from the rows in OUT/rows.csv.
"""

import shutil
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.stats import binomtest

from custom.data import read_cohort
from custom.data.outlines import read_scan, slices_last
from custom.heart.direction import apex_first
from custom.heart.given import Given
from custom.heart.shapes import extreme_frames, volume_curves
from custom.heart.study import examine, main_view
from custom.runs.segmenter import Segmenter, find_segmenter
from tests.benchmarks import spoiling

SEED = 7
OF_CINES = [*spoiling.FAMILIES[:3], spoiling.lost_base, spoiling.small_heart]
APART = ("one_basal_lost", "small_heart")


def rate(hits):
    low, high = binomtest(int(np.sum(hits)), max(len(hits), 1)).proportion_ci()
    return f"{np.sum(hits)} of {len(hits)} ({100 * low:.0f} to {100 * high:.0f}%)"


def studies(cardiac, out, patients):
    """Each study's name, pictures (X, Y, Z, T), spacing and families."""
    for number, subject in enumerate(read_cohort(cardiac / "acdc" / "testing")):
        images = [read_scan(scan) for scan in sorted(subject["scans"], key=lambda scan: scan["phase"])]
        pictures = np.concatenate([slices_last(image.array, image) for image in images], axis=3)
        yield subject["subject"], pictures, images[0].spacing, spoiling.FAMILIES[number % 4 :: 4] * (number < patients)
    for archive in ("sunnybrook_dicom/SCD0002001.tar.xz", "bivme_multiview_dicom/patient1.tar.xz"):
        shutil.unpack_archive(cardiac / archive, out / archive[:5], filter="data")
        image = read_scan(
            next(scan for scan in read_cohort(out / archive[:5])[0]["scans"] if scan.get("view") == "sax")
        )
        yield archive[:5], slices_last(image.array, image), image.spacing, OF_CINES


def measure(segmenter, pictures, spacing, size, out):
    """The masks, and a row with the flags and the LV's unchecked values. The body shrinks with a small heart."""
    parts = {"ED": pictures[..., 0], "ES": pictures[..., 1]} if pictures.shape[3] == 2 else {"cine": pictures}
    scans = []
    for name, part in parts.items():
        nib.save(nib.Nifti1Image(part.astype(np.float32), np.diag([*spacing * size, 1])), out / f"{name}.nii")
        scans.append({"source": str(out / f"{name}.nii"), "stem": name, "view": "sax"})
        scans[-1] |= {"phase": name} if name != "cine" else {}
    views = [scan.as_view() for scan in segmenter.outline({"subject": "one", "scans": scans})]
    row = examine(views, Given({}, 170 * size, 70 * size**3) if size < 1 else Given()).row
    view, phases = main_view(views, {})
    full, empty = volume_curves(view.masks, spacing)["lv"][list((phases or extreme_frames(view.masks)).values())]
    blank = bool(np.isnan([row["lv_edv_ml"], row["lv_ef"]]).all())
    return view.masks, {"edv": full, "ef": 100 - 100 * empty / (full or 1), "blank": blank, "flags": row["flags"]}


def report(table):
    sound = table[table["family"] == "sound"].set_index("study")
    print("Sound stacks that lose the LV:", rate(sound["blank"]), sound["flags"][sound["blank"]].to_dict())
    table = table[table["family"] != "sound"].join(sound[["edv", "ef"]], "study", rsuffix="_sound")
    wrong = ((table["edv"] / table["edv_sound"] - 1).abs() > 0.1) | ((table["ef"] - table["ef_sound"]).abs() > 5)
    for family, rows in table.assign(wrong=wrong).groupby("family", sort=False):
        caught = rate(rows["blank"][rows["wrong"]])
        print(f"{family}: {len(rows)} stacks, {rows['blank'].sum()} blank; of the wrong, blank {caught}")
    print("All that would be wrong, blank:", rate(table["blank"][wrong & ~table["family"].isin(APART)]))


def main(cardiac, out, patients=50):
    out.mkdir(parents=True, exist_ok=True)
    rows = pd.read_csv(out / "rows.csv").to_dict("records") if (out / "rows.csv").exists() else []
    segmenter = Segmenter(find_segmenter(None), "cpu", "auto")
    for number, (name, pictures, spacing, families) in enumerate(studies(cardiac, out, patients)):
        if any(row["study"] == name for row in rows):
            continue
        masks, row = measure(segmenter, pictures, spacing, 1, out)
        rows.append({"study": name, "family": "sound"} | row)
        order = slice(None, None, -1 if apex_first(masks) else 1)
        lv = np.flatnonzero((masks[:, :, order] == 3).any((0, 1, 3)))
        for place, family in enumerate(families):
            spoiled = family(pictures[:, :, order], lv, np.random.default_rng([SEED, number, place]))
            spoiled, size = spoiled if isinstance(spoiled, tuple) else (spoiled, 1)
            rows.append({"study": name, "family": family.__name__} | measure(segmenter, spoiled, spacing, size, out)[1])
        pd.DataFrame(rows).to_csv(out / "rows.csv", index=False)
    report(pd.DataFrame(rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]) / "cardiac", Path(sys.argv[2]), *map(int, sys.argv[3:]))
