"""A generated fMRI cohort with planted effects of disease, site, age and sex. It shows function, never accuracy."""

from pathlib import Path

import numpy as np
import pandas as pd

from custom.data.home import generated
from custom.errors import InputError

AFFECTED = (2, 3, 4)  # the regions that the disease couples, from 0
_TR = 2.0


def write_connectomes(
    folder: str | Path,
    subjects: int = 120,
    seed: int = 0,
    *,
    regions: int = 16,
    frames: int = 100,
    disease: float = 0.7,
    site_bias: float = 0.0,
    test_fraction: float = 0.0,
    test_site_bias: float | None = None,
) -> Path:
    """Write region time series, `subjects.csv` and `regions.txt`. Every seed has the same effects.

    Args:
        disease: the strength of the signal that the `AFFECTED` regions share in patients; 0 for none.
        site_bias: from -1 to 1. At 1 every patient is from `site_b` and every control from `site_a`; at -1 the reverse.
        test_fraction: the share of subjects whose `split` is `test`.
        test_site_bias: their bias, if it is another: a shortcut that fails in testing.
    """
    if regions < 12:
        raise InputError(f"regions is {regions}, but the planted effects need 12 or more.")
    folder, rng = Path(folder), np.random.default_rng(seed)
    (folder / "series").mkdir(parents=True, exist_ok=True)
    networks = np.eye(4)[np.arange(regions) % 4].T
    scanner = np.where(np.arange(regions) % 3 == 0, 1.0, -0.4)
    rows = []
    for index in range(subjects):
        ill, tested = index % 2 == 1, index >= round(subjects * (1 - test_fraction))
        bias = test_site_bias if tested and test_site_bias is not None else site_bias
        # Evenly spread, not drawn, so that a small cohort has the bias that was asked for.
        site_b = ((index // 2 * 0.618034 + 0.5) % 1 < (1 + bias) / 2) == ill
        age, male = rng.uniform(20, 80), rng.random() < 0.5
        planted = np.zeros((4, regions))
        planted[0, AFFECTED] = disease * ill
        planted[1] = site_b * scanner
        planted[2, 6:9] = (age - 20) / 40
        planted[3, 9:12] = 0.8 * male
        mixing = np.concatenate([0.6 * networks + 0.1 * rng.normal(size=networks.shape), planted, np.eye(regions)])
        name = f"synthetic_{seed}_{index:03d}"
        np.save(folder / "series" / f"{name}.npy", (rng.normal(size=(frames, len(mixing))) @ mixing).astype(np.float32))
        rows.append(
            {"subject": name, "image": f"series/{name}.npy", "label": "patient" if ill else "control"}
            | {"age": round(age, 1), "sex": "M" if male else "F", "site": "site_b" if site_b else "site_a"}
            | {"tr": _TR, "synthetic": True}
            | ({"split": "test" if tested else "train"} if test_fraction else {})
        )
    names = [f"{'affected' if region in AFFECTED else 'region'} {region + 1}" for region in range(regions)]
    (folder / "regions.txt").write_text("\n".join(names) + "\n")
    pd.DataFrame(rows).to_csv(folder / "subjects.csv", index=False)
    return folder


def default_connectomes() -> Path:
    """The cohort that MedIDL uses without a `dataset_dir`, written on first use."""
    return generated("connectomes-1", write_connectomes)
