from collections import Counter

import numpy as np
import pandas as pd
import pytest

from custom.data import read_cohort, read_image, read_masks, write_phantom

SMALL = {"frames": 2, "spacing": 8, "views": ("2ch", "3ch", "4ch"), "masks": None}


def test_masks_have_the_analytic_volumes_and_diseases_their_signs(tmp_path):
    cohort = read_cohort(write_phantom(tmp_path, 5, classes=5, views=["sax"], frames=4, masks="ed_es"))
    truth = pd.read_csv(tmp_path / "truth.csv", index_col="subject")
    for subject in cohort:
        (scan,) = subject["scans"]
        image = read_image(scan["source"])
        masks = read_masks(scan, image)
        assert list(masks) == list(subject["phases"].values())
        full, empty = (np.bincount(mask.ravel()) * image.spacing.prod() / 1000 for mask in masks.values())
        expected = truth.loc[subject["subject"], ["lv_edv_ml", "lv_esv_ml", "rv_edv_ml", "rv_esv_ml", "lv_mass_g"]]
        assert [full[3], empty[3], full[1], empty[1], 1.05 * full[2]] == pytest.approx(list(expected), rel=0.05)
        assert subject["synthetic"]
        lesion = tmp_path / subject["subject"] / "sax_lesion.nii.gz"
        assert not lesion.exists() if subject["label"] == "control" else read_image(lesion).array.any()
    truth = truth.set_index("disease")
    assert (truth["lv_mass_g"] / truth["lv_edv_ml"]).idxmax() == "hypertrophy"
    assert (truth["lv_ef"].idxmin(), truth["rv_ef"].idxmin()) == ("dilation", "rv_dilation")


def test_prevalence_missing_views_and_site_bias(tmp_path):
    cohort = read_cohort(write_phantom(tmp_path, 22, prevalence=0.09, missing=1 / 3, site_bias=1, **SMALL))
    assert Counter((s["label"], s["covariates"]["site"]) for s in cohort) == {
        ("control", "site_a"): 20,
        ("hypertrophy", "site_b"): 2,
    }
    assert sum(len(subject["scans"]) for subject in cohort) == 44


def test_the_seed_decides_everything(tmp_path):
    folders = [write_phantom(tmp_path / name, 1, seed, **SMALL) for name, seed in (("a", 1), ("b", 1), ("c", 2))]
    first, same, other = (read_image(folder / "phantom001" / "4ch.nii.gz").array for folder in folders)
    assert np.array_equal(first, same)
    assert not np.array_equal(first, other)
