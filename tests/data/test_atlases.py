import numpy as np
import pytest

from custom.data.atlases import read_region_labels
from custom.errors import InputError


def test_networks_and_coordinates_follow_the_atlas_numbers(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("ROI Label,ROI Name,R,A,S\n9,7Networks_RH_Vis_1,4,5,6\n2,7Networks_LH_Default_PFC_3,-1,2.5,3\n")
    assert read_region_labels(path, 2, np.array([2, 9])) == {
        "names": ["7Networks_LH_Default_PFC_3", "7Networks_RH_Vis_1"],
        "networks": ["Default", "Vis"],
        "coordinates": [[-1, 2.5, 3], [4, 5, 6]],
    }
    path.write_text("name,network,x,y,z\nBackground,,,,\na,motor,1,2,3\nb,,4,,6\n")
    with pytest.raises(InputError, match="a number in x, y, z"):
        read_region_labels(path, 2)
