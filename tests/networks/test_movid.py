import pytest
import torch

from custom.fitting.views import agreeing_directions
from custom.losses import MoViDLoss
from custom.networks import CineEncoder, Discriminant, MoViDNet, MoViDTraining, PlainCNN, PlainViT, ResNet50

SHAPE = (32, 32, 4)


def movid(anatomy=False, encoder=None, **options):
    torch.manual_seed(0)
    encoder = encoder or CineEncoder("tiny", SHAPE, 2, "coarse")
    return MoViDNet(encoder, 3, 2, gated=True, anatomy=Discriminant(4, 2) if anatomy else None, **options)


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


@pytest.mark.parametrize(("adversary", "halved"), [("kernel", False), ("kernel", True), ("both", True)])
def test_one_clip_trains_every_weight(adversary, halved):
    network, image = movid(anatomy=True, adversary=adversary), torch.zeros(1, 3, *SHAPE)
    image[0, 1] = torch.rand(SHAPE)
    with torch.autocast("cpu", torch.bfloat16, enabled=halved):
        outputs = MoViDTraining(network)(image)
    MoViDLoss({"adversary": 1})(outputs, {"target": torch.tensor([1])}).backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())
    assert all(buffer.isfinite().all() for buffer in network.buffers())


def test_the_logits_follow_from_the_saved_disease_embedding_alone():
    network, image = movid().eval(), torch.rand(2, 3, *SHAPE)
    before = network.outputs(image)
    network.agreement.matrix.normal_()
    after = network.outputs(image)
    assert not torch.allclose(before["logits"], after["logits"], atol=1e-3)
    torch.testing.assert_close(after["logits"], network.classifier(after["disease"] * 128**0.5).mean(dim=1))


def test_alignment_keeps_what_the_views_share_and_drops_the_rest():
    torch.manual_seed(0)
    shared, private = torch.randn(200, 1, 1).expand(-1, 3, -1), torch.randn(200, 3, 1)
    clips = torch.cat([shared, private, torch.arange(3.0).expand(200, 3)[..., None]], dim=2).double()
    turn = torch.linalg.qr(torch.randn(3, 3).double())[0]
    kept = turn @ agreeing_directions(list(clips @ turn)) @ turn.T
    torch.testing.assert_close(kept, torch.diag(torch.tensor([0.9, 0, 0])).double(), atol=0.06, rtol=0)


def measured(anatomy=True, **options):
    network = movid(anatomy, **options).eval()
    network.anatomy.means.normal_()
    network.anatomy.fitted.fill_(True)
    return network


def test_without_measurements_the_images_decide_with_their_whole_weight():
    network, clips = measured(image_weight=0.5), torch.rand(3, *SHAPE)
    alone, nothing, some = network(clips[None]), torch.full((4,), torch.nan), torch.tensor([1, torch.nan, 0, -2])
    torch.testing.assert_close(network(clips[None], nothing[None]), alone)
    torch.testing.assert_close(network(clips[None], some[None]), alone / 2 + network.anatomy(some[None])["logits"])


@pytest.mark.filterwarnings("ignore")
def test_a_trace_holds_for_other_views_measurements_and_batches():
    network = measured(poses=2, degrees=180)
    traced = torch.jit.trace(network, (torch.rand(1, 3, *SHAPE), torch.rand(1, 4)), check_trace=False)
    image, signs = torch.rand(2, 3, *SHAPE), torch.rand(2, 4)
    image[0, :2], signs[1] = 0, torch.nan
    torch.testing.assert_close(traced(image, signs), network(image, signs))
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
