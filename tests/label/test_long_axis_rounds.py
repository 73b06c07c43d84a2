from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from scipy import ndimage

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


def test_a_segmentation_that_slicer_has_cropped_is_read_by_the_names_that_training_knows(cohort, tmp_path):
    image, mask = (read_image(cohort / "phantom001" / f"4ch{ending}.nii.gz") for ending in ("", "_gt"))
    frame = mask.array[..., 0].astype(np.uint8)
    write_like(file := tmp_path / "frame.nii.gz", np.uint8([0, 2, 3, 1, 0, 0])[frame], image)
    x, y, _ = ndimage.find_objects((frame > 0).view(np.uint8))[0]
    cropped = sitk.ReadImage(file)[int(x.start) : int(x.stop), int(y.start) : int(y.stop), :]
    for place, name in enumerate(["LV endo", "RV blood pool", "LV wall", "foreground_scribbles"]):
        for key, value in {"Name": name, "LabelValue": place + 1, "Layer": 0}.items():
            cropped.SetMetaData(f"Segment{place}_{key}", str(value))
    sitk.WriteImage(cropped, file := tmp_path / "label.seg.nrrd")
    found = read_submission(file, None, replace(image, array=image.array[..., :1]), "4ch")
    np.testing.assert_array_equal(found[0], frame * (frame <= 3))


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
