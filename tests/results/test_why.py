import re

import jinja2
import pytest
import torch

from custom.files import read_csv, write_json
from custom.fitting.discriminant import fit_discriminant, unfitted
from custom.heart.measures import normal_ranges
from custom.networks import CineEncoder, MoViDNet
from custom.reports.diagnosis import diagnosis_of
from custom.results.classification import ClassifierResults
from custom.results.mask_files import RECORD
from custom.results.why import DiagnosisResults, unfamiliar_heart
from custom.targets import ClassTarget

NAMES, NAN = ["lv_ef", "rv_ef", "mid_lv_area_change"], torch.nan
TARGET = ClassTarget({"names": ["NOR", "<DCM>"], "positive": "<DCM>", "control": "NOR"})
TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("custom.reports", ""), autoescape=True, trim_blocks=True)


@pytest.fixture
def network():
    """Of healthy hearts that eject 60 ± 4% on the left and 50 ± 6% on the right, and dilated ones with 25% and 50%."""
    torch.manual_seed(0)
    labels, anatomy = torch.arange(60) % 2, unfitted(NAMES, 2)
    signs = torch.tensor([[60, 50, 0.5], [25, 50, 0.3]])[labels] + torch.randn(60, 3) * torch.tensor([4, 6, 0.1])
    fit_discriminant(anatomy, signs, labels, torch.arange(60))
    network = MoViDNet(CineEncoder("tiny", (16, 16, 2), 2), 1, 2, anatomy=anatomy, image_weight=0).eval()
    network.calibration.record.fill_(1)
    network.calibration.floors.fill_(0.35)
    return network


def record_of(lv_ef, rv_ef):
    return {"content": f"{lv_ef} {rv_ef}", "tables": {"measurements": [{"lv_ef": lv_ef, "rv_ef": rv_ef}]}}


@torch.no_grad()
def diagnose(network, folder, *signs):
    """The row of predictions.csv."""
    write_json(folder / "a" / RECORD, record_of(*(None if value != value else value for value in signs[:2])))
    outputs = network.outputs(torch.rand(1, 1, 16, 16, 2), torch.tensor([signs]).float())
    sample = {"pred": {key: value[0] for key, value in outputs.items()}, "unmeasured": "No heart was found."}
    checks = [lambda sample, answer: unfamiliar_heart(TARGET, NAMES, sample, answer)]
    results = ClassifierResults(TARGET, extras=[DiagnosisResults(TARGET, NAMES)], checks=checks)
    results.save([record := results.add({"subject": "a"}, [sample], folder)], folder)
    return record["row"]


def page(folder, record):
    diagnosis = diagnosis_of(folder / "a", record, normal_ranges(None, None))
    return re.sub(r"</?\w+[^>]*>", "", TEMPLATES.get_template("patient_diagnosis.html").render(diagnosis=diagnosis))


@pytest.mark.parametrize(
    ("signs", "called", "warning"),
    [
        ((60, 50, 0.5), "NOR", None),
        ((24, 50, 0.3), "<DCM>", None),
        ((47, 50, 0.5), None, "LV ejection fraction 47%"),
        ((NAN, NAN, 0.6), None, "not measured: LV ejection fraction, RV ejection fraction"),
        ((NAN, NAN, NAN), None, "nothing that the model needs could be measured. No heart was found"),
    ],
)
def test_who_is_declined(network, signs, called, warning, tmp_path):
    row = diagnose(network, tmp_path, *signs)
    assert row["prediction"] == called and (warning in row["warning"] if warning else row["warning"] is None)
    assert read_csv(tmp_path / "reasons.csv").empty == (called is None)


def test_weights_of_format_2_decline_nobody(network, tmp_path):
    later = ("anatomy.shares", "anatomy.whole", "anatomy.partial")
    network.load_state_dict({name: value for name, value in network.state_dict().items() if name not in later})
    assert diagnose(network, tmp_path, 47, 50, 0.5)["prediction"] == "NOR"


def test_a_heart_that_is_measured_in_part_keeps_more_candidates(network, tmp_path):
    row = diagnose(network, tmp_path, NAN, NAN, 0.25)
    assert row["p_NOR"] < 0.35 and row["candidates"] == "<DCM>; NOR"
    assert re.search(r"(?s)Not excluded: NOR \(\d+%\).*rests on single slices", page(tmp_path, record_of(None, None)))


def test_the_page_follows_the_diagnosis_and_withholds_it_once_the_study_changes(network, tmp_path):
    assert not page(tmp_path, record_of(24, 50))
    diagnose(network, tmp_path, 24, 50, 0.3)
    shown = page(tmp_path, record_of(24, 50))
    assert "&lt;DCM&gt;, with a probability of 99%" in shown and "LV ejection fraction 24% is low for NOR" in shown
    assert "the next likeliest is NOR (0%)" in shown
    changed = page(tmp_path, record_of(30, 50))
    assert "Run predict again" in changed and "DCM" not in changed
    diagnose(network, tmp_path, 47, 50, 0.5)
    assert "No diagnosis: the heart fits no class" in page(tmp_path, record_of(47, 50))
    diagnose(network, tmp_path, 60, 43, 0.5)
    assert "Against it\nRV ejection fraction 43% is outside the published range" in page(tmp_path, record_of(60, 43))
