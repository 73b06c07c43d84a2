"""Write a cohort table of ACDC's cropped cines, with the ejection fraction of the experts' whole stacks as `ef`.

python -m tests.benchmarks.expert_ejection_fractions $DATA/cardiac TABLE.csv
"""

import sys
from pathlib import Path

import nibabel as nib
import pandas as pd

if __name__ == "__main__":
    root, rows = Path(sys.argv[1]).resolve(), []
    for cine in sorted(root.glob("acdc_cine_cropped/*/*_4d.nii.gz")):
        masks = (root / "acdc" / "training" / cine.parent.name).glob("*_gt.nii.gz")
        if volumes := [(nib.load(mask).get_fdata() == 3).sum() for mask in masks]:
            rows.append({"subject": cine.parent.name, "sax": cine, "ef": 100 * (1 - min(volumes) / max(volumes))})
    pd.DataFrame(rows).round(2).to_csv(sys.argv[2], index=False)
