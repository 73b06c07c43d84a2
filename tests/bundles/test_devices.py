"""Where there is no GPU, PyTorch's meta device stands in: it refuses a tensor left on the host, and any read-back."""

from contextlib import nullcontext

import monai.bundle
import pytest
import torch

from custom.data import write_connectomes, write_phantom
from tests.commands import BUNDLES

CLIPS = {"image_size": [32, 32], "frames": 4}
SETTINGS = {
    "movid_classification": CLIPS,
    "mae_pretraining": CLIPS,
    "cardiac_segmentation": {"steps_per_epoch": 4, "spacing": 3.0, "patch_size": [32, 32, 1]},
    "medidl_classification": {"encoder": "gin"},
}


@pytest.fixture(scope="module")
def cohorts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("devices")
    cines = write_phantom(folder / "cines", 6, views=("2ch", "4ch"), missing=0.3, frames=4, masks="ed_es")
    return dict.fromkeys(SETTINGS, cines) | {"medidl_classification": write_connectomes(folder / "graphs", 12)}


def trainer_of(bundle, cohorts):
    settings = {"size": "tiny", "batch_size": 4, "device": "cpu", "dataset_dir": str(cohorts[bundle])}
    config = str(BUNDLES / bundle / "configs" / "train.json")
    return monai.bundle.create_workflow(config_file=config, **SETTINGS[bundle] | settings).trainer


@pytest.mark.parametrize("bundle", SETTINGS)
def test_a_training_step_keeps_every_tensor_on_its_device(bundle, cohorts, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it knows no meta device
    trainer = trainer_of(bundle, cohorts)
    network = trainer.network.to("meta").train()
    image, targets, *further = trainer.prepare_batch(next(iter(trainer.data_loader)), "meta")
    arguments, keywords = further or ((), {})
    trainer.loss_function.to("meta")(trainer.inferer(image, network, *arguments, **keywords), targets).backward()
    assert {parameter.grad.device.type for parameter in network.parameters() if parameter.grad is not None} == {"meta"}


def test_views_found_on_the_host_are_those_that_the_network_finds(cohorts):
    trainer = trainer_of("movid_classification", cohorts)
    image, _, _, places = trainer.prepare_batch(next(iter(trainer.data_loader)), "cpu")
    told, found = trainer.network(image, **places), trainer.network(image)
    assert set(places) == {"clips_at"} and not found["present"].all()
    torch.testing.assert_close(told, found, rtol=0, atol=0)
