"""Lay out the cohort that the starter weights are trained and scored on.

    python tests/benchmarks/segmentation_cohort.py ../shared/data/cardiac COHORT

COHORT/subjects.csv has a row for each outlined frame of both ACDC folders, with `patient` and `split`. A patient whose
whole volumes exist is listed with those, since the cropped slices repeat them. COHORT/test holds the ten test patients
in ACDC's layout. With `--validation`, five training patients take their place and the ten are left out altogether.
"""

import argparse
import shutil
from pathlib import Path

import pandas as pd

# Of each class's five whole volumes, in order of number: the second and fourth for testing, the third for validation.
TEST = [f"patient{number:03}" for number in (11, 16, 33, 37, 52, 58, 63, 71, 89, 93)]
VALIDATION = [f"patient{number:03}" for number in (13, 36, 55, 69, 90)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--validation", action="store_true")
    arguments = parser.parse_args()
    scored, dropped = (VALIDATION, TEST) if arguments.validation else (TEST, [])

    folders = {
        folder.name: folder.resolve()
        for source in ("acdc_cine_cropped", "acdc_ed_es")
        for folder in sorted((arguments.data / source).glob("patient???"))
        if folder.name not in dropped
    }
    rows = [
        {
            "subject": mask.name.removesuffix("_gt.nii.gz"),
            "patient": patient,
            "split": "test" if patient in scored else "train",
            "image": mask.with_name(mask.name.replace("_gt", "")),
            "mask": mask,
        }
        for patient, folder in folders.items()
        for mask in sorted(folder.glob("*_gt.nii.gz"))
    ]
    for patient in scored:
        shutil.copytree(folders[patient], arguments.cohort / "test" / patient)
    pd.DataFrame(rows).to_csv(arguments.cohort / "subjects.csv", index=False)


if __name__ == "__main__":
    main()
