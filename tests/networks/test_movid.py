import math

import numpy as np
import pytest
import torch

from custom.data import SubjectDataset
from custom.errors import InputError
from custom.fitting import fit_anatomy, use_anatomy
from custom.losses import MoViDLoss
from custom.networks import Anatomy, CineEncoder, MoViD, MoViDTraining, PlainCNN, PlainViT, ResNet50
from custom.networks.cine.anatomy import MEASUREMENTS

SHAPE = (32, 32, 4)


def movid(anatomy=False, encoder=None, **options):
    torch.manual_seed(0)
    encoder = encoder or CineEncoder("tiny", SHAPE, 2, "coarse")
    return MoViD(encoder, 3, 2, gated=True, anatomy=Anatomy("tiny", 3, 2, 2.5) if anatomy else None, **options)


def test_fusion_is_the_mean_of_the_present_views_each_by_itself():
    network, image = movid(poses=3, degrees=90).eval(), torch.rand(1, 3, *SHAPE)
    alone = [network(image * (torch.arange(3) == view)[:, None, None, None]) for view in range(3)]
    image[:, 1] = 0
    outputs = network.outputs(image)
    assert outputs["present"].tolist() == [[True, False, True]]
    torch.testing.assert_close(outputs["logits"], (alone[0] + alone[2]) / 2)
    torch.testing.assert_close(outputs["disease"].norm(dim=2), torch.tensor([[1.0, 0, 1]]))


@pytest.mark.parametrize(("adversary", "embedding"), [("view", "disease"), ("disease", "view")])
def test_the_adversarys_gradient_is_reversed(adversary, embedding):
    network = movid(adversary=adversary)
    outputs = MoViDTraining(network)(torch.rand(2, 3, *SHAPE))
    weight = getattr(network, f"{embedding}_projector").layers[-1].weight
    direct = network.adversaries[adversary](outputs[embedding])
    behind, plain = (
        torch.autograd.grad(y.sum(), weight, retain_graph=True)[0] for y in (outputs[f"{adversary}_guess"], direct)
    )
    assert plain.any()
    torch.testing.assert_close(behind, -plain)


@pytest.mark.parametrize("masks", [True, False])
def test_one_clip_trains_every_weight_with_or_without_an_outline(masks):
    network, image = movid(anatomy=True, adversary="both", classify_from="disease"), torch.zeros(1, 3, 32, 32, 5)
    image[0, 1, ..., : 4 + masks] = torch.rand(32, 32, 4 + masks)
    known = torch.tensor([[False, masks, False]])
    targets = {"target": torch.tensor([1]), "mask": torch.rand(1, 3, 3, 32, 32) / 3, "sizes": torch.zeros(1, 3, 6)}
    with torch.autocast("cpu", torch.bfloat16, enabled=masks):
        outputs = MoViDTraining(network)(image)
    MoViDLoss({"masks": 1})(outputs, targets | {"has_mask": known, "has_sizes": known}).backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())
    assert all(buffer.isfinite().all() for buffer in network.buffers())


@pytest.mark.filterwarnings("ignore")
def test_a_trace_holds_for_other_views_and_batches():
    network = movid(anatomy=True, poses=2, degrees=180).eval()
    network.anatomy.weight.normal_()
    network.anatomy.fitted.fill_(True)
    traced, image = torch.jit.trace(network, torch.rand(1, 3, *SHAPE), check_trace=False), torch.rand(2, 3, *SHAPE)
    image[0, :2] = 0
    torch.testing.assert_close(traced(image), network(image))
    assert "Device = prim::Constant" not in str(traced.inlined_graph)


@pytest.mark.parametrize("build", [PlainCNN, ResNet50, lambda size, channels: PlainViT(size, channels, SHAPE)])
def test_baselines_take_the_encoders_place(build):
    logits = movid(encoder=build("tiny", 2))(torch.rand(2, 3, *SHAPE))
    assert logits.shape == (2, 2)
    assert not torch.equal(*logits)


def test_base_baselines_have_their_usual_sizes():
    with torch.device("meta"):
        networks = ResNet50("base", 1), PlainViT("base", 1, (128, 128, 16))
    assert [round(sum(weight.numel() for weight in network.parameters()) / 1e6) for network in networks] == [46, 85]


def ring(cavity, wall, thin_side=0.0):
    """Shares (3, 64, 64) at 2 mm, with radii in mm and a square RV of 16 cm²."""
    x, y = torch.meshgrid(torch.arange(64.0) * 2 - 80, torch.arange(64.0) * 2 - 60, indexing="ij")
    inner, outer = (
        ((radius - x.hypot(y)) / 2 + 0.5).clamp(0, 1) for radius in (cavity, cavity + wall - thin_side * (x > 0))
    )
    rv = torch.zeros(64, 64)
    rv[:20, :20] = 1
    return torch.stack([rv, outer - inner, inner])


def test_measurements_of_a_known_heart():
    anatomy = Anatomy("tiny", 1, 2, spacing=2)
    hearts = [torch.stack([ring(20, 9), ring(15, 12, thin), ring(25, 8)]) for thin in (0, 6)]
    even, infarct = (dict(zip(MEASUREMENTS, row.tolist(), strict=True)) for row in anatomy.measure(torch.stack(hearts)))
    expected = {"lv_ed_cm2": math.pi * 2.5**2, "lv_es_cm2": math.pi * 1.5**2, "rv_ed_cm2": 16, "rv_area_change": 0}
    expected |= {"lv_area_change": 4 * math.pi / (6.25 * math.pi + 1), "wall_ed_mm": 8, "wall_es_mm": 12}
    assert {name: even[name] for name in expected} == pytest.approx(expected, rel=0.01)
    assert even["thickening_sd_mm"] < 0.2 < 1 < infarct["thickening_sd_mm"]


@pytest.mark.parametrize("informative", [True, False])
def test_the_fitted_head_is_as_sure_as_the_areas_allow(informative, monkeypatch):
    network, rng = movid(anatomy=True), np.random.default_rng(0)
    # A clip's first values stand in for its measurements.
    monkeypatch.setattr(network.anatomy, "outline", lambda clips: clips)
    monkeypatch.setattr(network.anatomy, "measure", lambda clips: clips.flatten(1)[:, : len(MEASUREMENTS)])
    images = torch.from_numpy(rng.normal(size=(120, 3, 4, 4, 1))).float()
    images[1::2, :, 0, 0] += 4 * informative
    images[::3, 0] = 0
    subjects = [{"subject": k, "patient": k, "label": "ab"[k % 2], "scans": []} for k in range(80)]
    outlined = [torch.zeros(count, 1, 1) for count in (2, 1, 0)]
    fit_anatomy(
        network, SubjectDataset(subjects, lambda s: {"image": images[s["subject"]], "_outlined": outlined}), ["a", "b"]
    )
    assert network.anatomy.fitted.tolist() == [True, True, False]
    right = network.anatomy(images[80:].flatten(2))[:, 1].softmax(1)[torch.arange(40), torch.arange(40) % 2]
    assert right.mean() > 0.85 if informative else (right - 0.5).abs().mean() < 0.15


def test_anatomy_follows_the_masks_unless_it_is_set():
    bare, masked = {"scans": [{}]}, {"scans": [{"masks": [{}]}]}
    assert [use_anatomy(None, [bare]), use_anatomy(None, [bare, masked]), use_anatomy(False, [masked])] == [0, 1, 0]
    with pytest.raises(InputError, match="no training subject has a mask"):
        use_anatomy(True, [bare])
