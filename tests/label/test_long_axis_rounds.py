import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from custom.data import read_image, write_like, write_phantom
from custom.errors import InputError
from custom.label.corrections import read_submission
from custom.label.segmenter import Segmenter
from custom.label.studies import Studies
from custom.shipped import SEGMENTATION


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return write_phantom(tmp_path_factory.mktemp("phantom"), 2, views=["4ch"], frames=2)


def test_a_long_axis_may_be_submitted_with_its_atria_and_a_stack_may_not(cohort, tmp_path):
    image, mask = (read_image(cohort / "phantom001" / f"4ch{ending}.nii.gz") for ending in ("", "_gt"))
    labels = mask.array.astype(np.uint8)
    labels[:4, :4] = 4
    write_like(file := tmp_path / "label.nii.gz", labels, image)
    names = [{"name": name} for name in ("rv", "myocardium", "lv", "Right atrium")]
    assert (read_submission(file, names, image, "4ch")[0][:4, :4] == 5).all()
    with pytest.raises(InputError, match="only a 2ch, 3ch or 4ch"):
        read_submission(file, names, image, "sax")


def test_a_round_on_labels_without_atria_improves_the_drafts(cohort, tmp_path):
    segmenter, study = Segmenter("starter", SEGMENTATION, tmp_path), Studies(cohort, tmp_path).all[0]
    rows = [
        {
            "subject": name,
            "patient": name,
            "4ch": cohort / name / "4ch.nii.gz",
            "mask_4ch": cohort / name / "4ch_gt.nii.gz",
        }
        for name in ("phantom001", "phantom002")
    ]
    entry = segmenter.fine_tune(pd.DataFrame(rows), {"max_epochs": 1, "steps_per_epoch": 10, "learning_rate": 0.001})
    assert entry["adopted"] and entry["dice_after"] > entry["dice_before"] > 0.5
    mask, record = segmenter.draft(study)
    assert "warning" not in record and (mask == 3).any() and segmenter.views() == ["2ch", "3ch", "4ch", "sax"]
    assert mask.shape == nib.load(rows[0]["4ch"]).shape
