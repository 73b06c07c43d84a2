"""Every bundle on a GPU, and without one on PyTorch's meta device, which refuses a tensor left on the host."""

import math
from contextlib import nullcontext

import monai.bundle
import pytest
import torch
import torch.fx.experimental._config as tracing

from custom.data import write_connectomes, write_phantom
from custom.runs.files import read_csv
from tests.commands import BUNDLES, infer, metrics_of, train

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
    cines = write_phantom(folder / "cines", 6, views=("2ch", "4ch"), frames=4, masks="ed_es")
    return dict.fromkeys(SETTINGS, cines) | {"medidl_classification": write_connectomes(folder / "graphs", 12)}


@pytest.mark.parametrize("bundle", SETTINGS)
def test_a_training_step_keeps_every_tensor_on_its_device(bundle, cohorts, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it knows no meta device
    settings = SETTINGS[bundle] | {
        "size": "tiny",
        "batch_size": 4,
        "device": "cpu",
        "dataset_dir": str(cohorts[bundle]),
    }
    workflow = monai.bundle.create_workflow(config_file=str(BUNDLES / bundle / "configs" / "train.json"), **settings)
    trainer = workflow.trainer
    network = trainer.network.to("meta").train()
    image, targets, *further = trainer.prepare_batch(next(iter(trainer.data_loader)), "meta")
    arguments, keywords = further or ((), {})
    # Only MoViD may wait for the device, to pick out the present views.
    with tracing.patch(meta_nonzero_assume_all_nonzero=bundle == "movid_classification"):
        trainer.loss_function.to("meta")(trainer.inferer(image, network, *arguments, **keywords), targets).backward()
    assert {parameter.grad.device.type for parameter in network.parameters() if parameter.grad is not None} == {"meta"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("bundle", SETTINGS)
def test_a_bundle_trained_on_a_gpu_predicts_there_and_on_a_cpu(bundle, cohorts, tmp_path):
    settings = {"size": "tiny", "epochs": 2, "batch_size": 4, "accumulation_steps": 2, "gradient_checkpointing": True}
    run = train(bundle, cohorts[bundle], tmp_path / "run", **settings | SETTINGS[bundle])
    assert all(map(math.isfinite, read_csv(run / "history.csv")["train_loss"]))
    assert {value.device.type for value in torch.load(run / "models" / "model.pt").values()} == {"cpu"}
    counts = [
        metrics_of(infer(run, cohorts[bundle], tmp_path / d, device=d))["about"]["subjects"] for d in ("cuda", "cpu")
    ]
    assert set(counts) == {len(read_csv(run / "splits.csv"))}
