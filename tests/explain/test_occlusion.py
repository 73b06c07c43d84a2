import torch

from custom.explain.saliency import ImageRegions, counterfactual, is_faithful, occlusion


def test_occlusion_finds_what_the_classifier_reads_and_the_check_refuses_another_map():
    def classify(images):
        return images[:, 0, 8:12, 20:24].mean((1, 2))[:, None] * torch.tensor([0, 4.0])

    image, reference = torch.ones(1, 32, 32), torch.zeros(1, 32, 32)
    values, regions = occlusion(classify, image, 1, reference), ImageRegions(image)
    assert (values == values.max()).nonzero()[[0, -1]].tolist() == [[0, 8, 20], [0, 11, 23]]
    for sign in (1, -1):
        curves = counterfactual(classify, image, 1, reference, regions, sign * regions.scores(values))
        assert is_faithful(*curves) == (sign == 1)
