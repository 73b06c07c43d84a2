"""Healthy adults' values, for a patient's page. Each is a mean and standard deviation from its paper's abstract."""

from typing import Any, NamedTuple

SOURCES = (
    "Petersen et al., J Cardiovasc Magn Reson 2017, doi:10.1186/s12968-017-0327-9. 804 white adults aged 45 to 74.",
    "Alfakih et al., J Magn Reson Imaging 2003;17:323–329. 60 adults aged 20 to 65.",
    "Hudsmith et al., J Cardiovasc Magn Reson 2005;7:775–782. 108 adults aged 21 to 68. It counts papillary muscles "
    "as wall, so its LV volumes are somewhat smaller than ours.",
)
# The source's number, then men and women.
_NORMAL = {
    "lv_ef": (1, (58, 5), (61, 5)),
    "lv_mass_g_m2": (1, (53, 9), (42, 7)),
    "lv_edv_ml_m2": (2, (82.3, 14.7), (77.7, 10.8)),
    "rv_edv_ml_m2": (2, (86.2, 14.1), (75.2, 13.8)),
    "lv_edv_ml": (3, (160, 29), (135, 26)),
    "lv_esv_ml": (3, (50, 16), (42, 12)),
    "rv_edv_ml": (3, (190, 33), (148, 35)),
    "rv_esv_ml": (3, (78, 20), (56, 18)),
}


class Range(NamedTuple):
    low: int
    high: int
    source: int


def reference_ranges(covariates: dict[str, Any]) -> dict[str, Range]:
    """Two standard deviations about the mean, by column; none for a child, or without the sex."""
    if "sex" not in covariates or covariates.get("age", 18) < 18:
        return {}
    of_sex = {
        name: (source, men if covariates["sex"] == "male" else women) for name, (source, men, women) in _NORMAL.items()
    }
    return {
        name: Range(round(mean - 2 * sd), round(mean + 2 * sd), source) for name, (source, (mean, sd)) in of_sex.items()
    }
