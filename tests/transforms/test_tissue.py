import numpy as np
from nilearn.datasets import load_mni152_gm_template

from custom.transforms.registration import GRID, resample, template
from custom.transforms.tissue import grey_matter


def test_grey_matter_is_the_templates_own_under_a_bias_field():
    (image, brain), file = template(), load_mni152_gm_template()
    expected = resample(file.get_fdata(dtype=np.float32), np.linalg.inv(file.affine) @ GRID, image.shape)
    found = grey_matter(image * np.linspace(0.6, 1.4, len(image)), brain)
    assert np.corrcoef(found[brain], expected[brain])[0, 1] > 0.7
    assert not found[~brain].any()
