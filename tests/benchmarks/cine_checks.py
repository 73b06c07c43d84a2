"""On real scans: how often a stack's base is found by its anatomy, and what is taken for no heartbeat.

python tests/benchmarks/cine_checks.py COHORT...
"""

import sys
from collections import Counter
from dataclasses import replace

import numpy as np

from custom.data import read_cohort
from custom.data.views import Cine, cine_indices, read_cine
from custom.heart.heartbeat import doubt_heartbeat


def basal_slice(cine, planes):
    """Of `planes` in the place of the cine's own, and with no orientation."""
    image = replace(cine.image, array=np.moveaxis(planes, 0, cine.image.slice_axis), placed=False)
    return Cine(cine.scan, image).views()["basal"]


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        counts = Counter()
        for scans in (subject["scans"] for subject in read_cohort(folder)):
            for cine in (read_cine(scans, index) for index in cine_indices(scans)):
                planes = cine.planes(cine.image.array)
                counts[doubt_heartbeat(planes, cine.pixel_size) or "heartbeats"] += 1
                if cine.slices > 2:  # a stack with no orientation is taken to be stored base first
                    oriented = cine._normal is not None
                    planes = planes[::-1] if oriented and cine.views()["basal"] > cine.views()["mid"] else planes
                    counts["stacks"] += 1
                    counts["right from the base"] += basal_slice(cine, planes) < cine.slices / 2
                    counts["right from the apex"] += basal_slice(cine, planes[::-1]) > cine.slices / 2
        print(folder, dict(counts))
