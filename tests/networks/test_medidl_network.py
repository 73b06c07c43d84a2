import numpy as np
import pytest
import scipy.linalg
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from torch.nn.functional import one_hot

from custom import networks
from custom.losses import MedIDLLoss
from custom.networks.medidl.covariates import CovariateDesign, Harmoniser
from custom.networks.medidl.discriminant import RidgeDiscriminant
from custom.networks.medidl.erasure import CovariateEraser
from custom.networks.medidl.familiarity import Familiarity, GraphProfile, PictureProfile
from custom.networks.medidl.fixed_encoders import matrix_log
from custom.networks.medidl.paths import BatchStandardisation, PrincipalComponents

GRAPH, VOLUME, PICTURE = [1, 6, 8], [1, 32, 32, 32], [1, 48, 48]
COVARIATES = [{"name": "age"}, {"name": "site", "levels": ["a", "b"]}]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def correlation(a, b):
    return abs(np.corrcoef(a, b)[0, 1])


@pytest.mark.parametrize(
    ("name", "shape", "arguments"),
    [
        ("Tangent", GRAPH, {}),
        ("Edge", [1, 6, 6], {}),
        ("GIN", GRAPH, {}),
        ("GIN", [1, 6, 6], {}),
        ("Pixel", VOLUME, {"side": 4}),
        ("Residual", PICTURE, {"size": "tiny"}),
        ("Residual", VOLUME, {"size": "tiny"}),
        ("ViT", VOLUME, {"size": "tiny", "gradient_checkpointing": True}),
        ("Swin", VOLUME, {"size": "tiny", "gradient_checkpointing": True}),
    ],
)
def test_every_weight_learns_and_no_subject_depends_on_its_batch(name, shape, arguments):
    inputs = {"shape": shape} | ({"names": []} if shape[1] == 6 else {})
    network = networks.MedIDL(
        getattr(networks, f"{name}Encoder")(shape, **arguments), inputs, 3, COVARIATES, 8, reconstruction_size=4
    )
    images, values = 0.3 * torch.rand(3, *shape), torch.tensor([[0.2, 0], [0.9, 1], [torch.nan, 1]])
    MedIDLLoss(COVARIATES)(networks.MedIDLOutputs(network)(images, values), {"target": torch.arange(3)}).backward()
    assert not [key for key, weight in network.named_parameters() if weight.requires_grad and weight.grad is None]
    together, alone = network.eval().outputs(images), network.outputs(images[:1])
    torch.testing.assert_close(network(images), together["logits"])
    for key in ("logits", "disease", "covariate", "individual"):
        torch.testing.assert_close(together[key][:1], alone[key], atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize("layer", ["region_gin", "gcn", "gat", "sage", "mlp"])
def test_a_graph_encoder_learns_with_every_head_and_only_the_disease_embedding_decides(layer):
    encoders = {"encoder": networks.EdgeEncoder(GRAPH), "graph_encoder": networks.RegionEncoder(GRAPH, layer)}
    network = networks.MedIDL(
        inputs={"shape": GRAPH, "names": []}, classes=3, covariates=COVARIATES, ridge_penalty=1, **encoders
    )
    graphs, values, labels = torch.rand(30, *GRAPH), torch.rand(30, 2).round(), torch.arange(30) % 3
    network.fit_features(network.encode(graphs), values, labels, torch.arange(30))
    MedIDLLoss(COVARIATES, spread_weight=1)(
        networks.MedIDLOutputs(network)(graphs, values), {"target": labels}
    ).backward()
    assert all(weight.grad.any() for key, weight in network.named_parameters() if key.endswith(("weight", "own")))
    outputs = network.eval().outputs(graphs)
    scores, learned = outputs["disease"].split([3, 61], dim=1)
    torch.testing.assert_close(network.vote(scores, network.classifier(learned)), network(graphs))
    torch.testing.assert_close(network(graphs[:1]), outputs["logits"][:1], atol=1e-4, rtol=1e-3)


def test_the_discriminant_is_scikit_learns_ridge_regression():
    features, labels, model = torch.randn(60, 200) / 14 + 0.1, torch.arange(60) % 2, RidgeDiscriminant(200, 2, 0.3)
    model.fit_features(features, torch.zeros(60, 0), [], one_hot(labels), torch.arange(60) // 2 % 8)
    assert correlation(model.weight[:, 1], Ridge(0.3).fit(features, labels).coef_) > 0.9999


def test_graphs_in_another_order_or_with_a_threshold_are_unfamiliar_for_that_reason_but_an_empty_region_is_not():
    mixing = torch.cat([0.6 * torch.randn(8, 40), torch.full((1, 40), 0.8), torch.eye(40)])
    graphs = torch.stack([(torch.randn(120, 49) @ mixing).T.corrcoef() - torch.eye(40) for _ in range(200)])[:, None]
    familiarity, new, order = Familiarity(GraphProfile([1, 40, 40], True)), graphs[100:], torch.randperm(40)
    familiarity.fit(graphs[:100])
    emptied = new.clone()
    emptied[..., 3, :] = emptied[..., 3] = 0
    assert all((familiarity(sound)[0] > 1).float().mean() <= 0.03 for sound in (new, emptied, graphs[:100]))
    for changed, words in ((new[..., order, :][..., order], "another order"), (new.clamp(min=0), "threshold")):
        distances, scores = familiarity(changed)
        assert (distances > 1).all() and all(words in familiarity.profile.reasons[k] for k in scores.abs().argmax(1))


def test_a_picture_off_the_training_patients_ways_is_unfamiliar_and_a_few_patients_leave_no_trace():
    ways, familiarity = torch.randn(4, 200), Familiarity(PictureProfile([100, 100]))
    trained, new = (torch.randn(200, 4) @ ways + 0.3 * torch.randn(200, 200) for _ in range(2))
    familiarity.fit(trained)
    assert (familiarity(new)[0] > 1).float().mean() <= 0.02
    assert (familiarity(trained)[0] > 1).float().mean() <= 0.02
    assert (familiarity(new + 0.4 * torch.randn(200))[0] > 1).all()
    familiarity.fit(trained[:4])
    assert not familiarity(10 * new)[0].any() and not familiarity.profile.mean.any()


def test_the_linear_path_is_blind_to_what_it_is_told_to_ignore():
    network = networks.MedIDL(networks.PixelEncoder([1, 8, 8]), {"shape": [1, 8, 8]}, 2, ridge_penalty=1)
    labels, brightness = torch.arange(40) % 2, torch.ones(1, 64)
    network.fit_features(
        torch.randn(40, 64) + labels[:, None], torch.zeros(40, 0), labels, torch.arange(40), brightness
    )
    weight = network.discriminant.weight[:, 1]
    assert abs(torch.cosine_similarity(weight, network.scaling.gain, dim=0)) < 1e-4 < weight.norm()


def test_principal_components_know_a_second_scan():
    people = torch.randn(400, 30) @ torch.randn(30, 2000) / 10
    first, second = (people + torch.randn(400, 2000) for _ in range(2))
    components = PrincipalComponents(2000, 30)
    components.fit_features(first[:300], 300)
    assert torch.equal(torch.cdist(components(first[300:]), components(second[300:])).argmin(1), torch.arange(100))


def test_the_individual_embedding_is_standardised_over_the_batch():
    z = BatchStandardisation(3)(5 + 4 * torch.randn(50, 3))
    torch.testing.assert_close(torch.std_mean(z, 0, correction=0), (torch.ones(3), torch.zeros(3)), atol=1e-3, rtol=0)


def test_matrix_log_and_its_gradient_at_equal_eigenvalues():
    matrix = torch.cov(torch.randn(5, 20, dtype=torch.double))[None]
    np.testing.assert_allclose(matrix_log(matrix)[0], scipy.linalg.logm(matrix[0].numpy()), atol=1e-8)
    for start in (matrix, 2 * torch.eye(5, dtype=torch.double)[None]):
        assert torch.autograd.gradcheck(lambda m: matrix_log((m + m.mT) / 2), start.clone().requires_grad_())


def test_erasure_removes_a_site_that_goes_with_the_label_and_keeps_the_disease():
    labels = torch.arange(2000) % 2
    site = torch.where(torch.rand(2000) < 0.85, labels, 1 - labels).float()
    eraser = CovariateEraser(4, 1)
    eraser.fit_features(
        0.1 * torch.randn(2000, 4) + torch.stack([labels, site], 1) @ torch.eye(2, 4), site[:, None], one_hot(labels)
    )
    moved = eraser(torch.eye(2, 4)) - eraser(torch.zeros(1, 4))
    torch.testing.assert_close(moved, torch.tensor([[1.0, 0, 0, 0], [0, 0, 0, 0]]), atol=0.03, rtol=0)


def test_erasure_spares_a_disease_that_goes_with_a_covariate_which_moves_nothing():
    labels = torch.arange(2000) % 2
    site = torch.where(torch.rand(2000) < 0.85, labels, 1 - labels).float()
    eraser, disease = CovariateEraser(40, 1), torch.eye(1, 40)
    eraser.fit_features(torch.randn(2000, 40) + 3 * labels[:, None] * disease, site[:, None], one_hot(labels))
    assert (eraser.basis @ disease.T).abs() < 0.5


@pytest.mark.parametrize("effect", [0.15, 0.5])
def test_a_site_that_gives_most_labels_is_not_learned_whatever_the_draw(effect):
    leaks = []
    for _ in range(10):
        labels = torch.arange(600) % 2
        site = torch.where(torch.rand(600) < 0.9, labels, 1 - labels).float()[:, None]
        features, model = (
            (torch.randn(600, 800) + effect * site * torch.randn(800)) / 28,
            RidgeDiscriminant(800, 2, 0.3),
        )
        model.fit_features(features[:128], site[:128], [1], one_hot(labels[:128]), torch.arange(128) // 2 % 8)
        leaks.append(np.corrcoef(model(features[128:])[:, 1], labels[128:])[0, 1])
    assert abs(np.mean(leaks)) < 0.07 and np.max(leaks) < 0.3


def test_a_covariate_that_is_the_label_leaves_nothing_to_learn():
    labels, model = torch.arange(40) % 2, RidgeDiscriminant(9, 2, 0.3)
    features = torch.randn(40, 9) + labels[:, None]
    crossed = model.fit_features(features, labels[:, None] - 0.5, [1], one_hot(labels), torch.arange(40) // 2 % 8)
    assert not crossed.any() and not model.weight.any()


def test_the_discriminant_fits_a_number_beside_a_site_that_goes_with_it():
    site = (torch.rand(900, 1) < 0.5).float()
    age = torch.randn(900, 1) + 2 * site
    features, model = (
        (torch.randn(900, 300) + 0.3 * torch.cat([age, site], 1) @ torch.randn(2, 300)) / 17,
        RidgeDiscriminant(300, 1, 0.3),
    )
    model.fit_features(features[:300], site[:300], [1], age[:300], torch.arange(300) % 8)
    slopes = torch.linalg.lstsq(torch.cat([age, site, site**0], 1)[300:], model(features[300:])).solution
    assert slopes[0] > 0.5 and abs(slopes[1]) < 0.2 * slopes[0]


def test_the_discriminant_cancels_a_covariate_whose_direction_is_too_noisy_to_project():
    labels, sex = torch.arange(2400) % 2, (torch.rand(2400) < 0.5).float()
    features = torch.randn(2400, 3000)
    features[:, :30] += 0.8 * (labels - 0.5)[:, None]
    features[:, 20:50] += 0.5 * (sex - 0.5)[:, None]
    features /= 3000**0.5
    model, eraser = RidgeDiscriminant(3000, 2, 1.0), CovariateEraser(3000, 1)
    eraser.fit_features(features[:300], sex[:300, None], one_hot(labels[:300]))
    leaks = []
    for inputs, widths in ((eraser(features), []), (features, [1])):
        model.fit_features(
            inputs[:300], sex[:300, None][:, : len(widths)], widths, one_hot(labels[:300]), torch.arange(300) // 2 % 8
        )
        scores = model(inputs[300:])[:, 1]
        assert correlation(scores, labels[300:]) > 0.6
        leaks.append(correlation(scores[::2], sex[300::2]))
    assert leaks[1] < 0.6 * leaks[0]


def test_the_discriminant_ignores_which_of_twenty_sites_had_the_patients():
    labels = torch.arange(2400) % 2
    sicker = torch.where(torch.rand(2400) < torch.where(torch.arange(2400) < 400, 0.85, 0.5), labels, 1 - labels)
    sites = torch.eye(20)[10 * sicker + torch.randint(10, (2400,))]
    features = torch.randn(2400, 3000) + 0.15 * sites @ torch.randn(20, 3000) + 0.07 * labels[:, None]
    features /= 3000**0.5
    model = RidgeDiscriminant(3000, 2, 1.0)
    model.fit_features(features[:400], sites[:400], [20], one_hot(labels[:400]), torch.arange(400) // 2 % 8)
    scores = model(features[400:])[:, 1]
    assert correlation(scores, labels[400:]) > 0.4
    assert correlation(scores[::2], sicker[400::2]) < 0.15


@pytest.mark.parametrize("method", ["regression", "combat"])
def test_harmonisation_aligns_sites_and_leaves_an_unseen_one_alone(method):
    age, site = torch.rand(600), (torch.arange(600) % 2).float()
    features = torch.randn(600, 40) * (1 + 2 * site[:, None]) + site[:, None] * torch.randn(40) + 6 * age[:, None]
    design = CovariateDesign(COVARIATES)
    design.fit_values(values := torch.stack([age, site], 1))
    harmoniser = Harmoniser(method, 40, design)
    harmoniser.fit_features(features, design(values))
    adjusted = harmoniser(features, design(values))
    assert (correlation(adjusted.mean(1), age) > 0.9) == (method == "combat")
    rest = adjusted - 6 * age[:, None] * (method == "combat")
    assert (rest[::2].mean(0) - rest[1::2].mean(0)).abs().max() < 0.2
    assert rest[1::2].std() / rest[::2].std() == pytest.approx(1 if method == "combat" else 3, rel=0.15)
    torch.testing.assert_close(harmoniser(features[:1], design(torch.full((1, 2), torch.nan))), features[:1])


@torch.no_grad()
@pytest.mark.parametrize("classes", [2, 3])
def test_the_baseline_is_scikit_learns(classes):
    images, labels = torch.randn(40, 1, 8, 8), torch.arange(30) % classes
    network = networks.LogisticBaseline(networks.PixelEncoder([1, 8, 8]), classes)
    network.fit_features(images[:30].flatten(1), labels)
    expected = LogisticRegression().fit(images[:30].flatten(1), labels).predict_proba(images[30:].flatten(1))
    np.testing.assert_allclose(network(images[30:]).softmax(1), expected, atol=5e-3)


@pytest.mark.parametrize("baseline", [True, False])
def test_the_tangent_space_is_computed_in_float32_under_autocast_and_traces_without_a_device(baseline):
    encoder, graphs = networks.TangentEncoder(GRAPH), 0.3 * torch.rand(3, *GRAPH)
    inputs = {"shape": GRAPH, "names": []}
    network = (networks.LogisticBaseline(encoder, 2) if baseline else networks.MedIDL(encoder, inputs, 2)).eval()
    assert "Device = prim::Constant" not in str(torch.jit.trace(network, graphs).inlined_graph)
    encoded = []
    encoder.register_forward_hook(lambda _, __, output: encoded.append(output))
    network.outputs(graphs)
    with torch.autocast("cpu", torch.bfloat16):
        network.outputs(graphs)
    torch.testing.assert_close(*encoded, rtol=0, atol=0)
