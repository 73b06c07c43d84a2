import copy

import pytest
import torch
from torch.nn.functional import cross_entropy

from custom.explain import Explained
from custom.explain.grad_cam import grad_cam
from custom.networks import CineEncoder, MoViDNet, PlainCNN, PlainViT, ResNet50

SHAPE = (32, 32, 4)


def planted(count):
    """Noise; every second clip has a bright square somewhere, in the last two frames."""
    lesions = torch.zeros(count, 1, *SHAPE)
    for lesion in lesions[1::2]:
        row, column = torch.randint(6, 18, (2,))
        lesion[0, row : row + 8, column : column + 8, 2:] = 1
    return 0.3 * torch.rand_like(lesions) + 0.6 * lesions, torch.arange(count) % 2, lesions


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(0)
    network = MoViDNet(CineEncoder("tiny", SHAPE, 1, "coarse"), 1, 2, motion_cue=False, poses=4, degrees=180)
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(60):
        image, labels, _ = planted(16)
        optimizer.zero_grad()
        cross_entropy(network(image), labels).backward()
        optimizer.step()
    return network.eval()


def test_heat_finds_a_planted_lesion_in_space_and_time(trained):
    image, _, lesions = (part[1::2] for part in planted(24))
    with torch.no_grad():
        outputs = Explained(trained)(image)
    assert outputs["logits"].argmax(1).all()
    heat = outputs["heat"]
    assert (heat * lesions).sum() / heat.sum() > 3 * lesions.mean()
    assert heat[..., 2:].sum() > 2 * heat[..., :2].sum()


def test_heat_changes_with_random_weights_and_with_the_class(trained):
    image, labels, _ = (part[1::2] for part in planted(24))
    heat, likeness = grad_cam(trained, image, labels).flatten(), []
    for _ in range(6):
        random = copy.deepcopy(trained)
        for weight in random.parameters():
            weight.detach().normal_(std=0.2)
        likeness.append(torch.stack([heat, grad_cam(random, image, labels).flatten()]).corrcoef()[0, 1].nan_to_num())
    assert torch.stack(likeness).mean() < 0.5
    assert not (heat * grad_cam(trained, image, 1 - labels).flatten()).any()


@pytest.mark.parametrize("build", [PlainCNN, ResNet50, lambda size, channels: PlainViT(size, channels, SHAPE)])
def test_frozen_baselines_are_explained_on_present_views_only(build):
    network, image = MoViDNet(build("tiny", 2), 2, 2).eval().requires_grad_(False), torch.rand(1, 2, *SHAPE)
    image[:, 0] = 0
    heat = sum(grad_cam(network, image, torch.tensor([k])) for k in (0, 1))
    assert heat.flatten(2).any(2).tolist() == [[False, True]]
