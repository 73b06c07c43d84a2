"""MONAI's own tools on each bundle, as shipped and as trained."""

from pathlib import Path

import monai.bundle
import pytest
import torch
from monai.bundle import ConfigWorkflow
from monai.data import load_net_with_metadata

from custom.files import read_json
from custom.shipped import copy_bundle
from tests.commands import BUNDLES
from tests.demo_run import TRAINED, demo_folder

SCHEMA = Path(__file__).with_name("metadata_schema.json")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return demo_folder(tmp_path_factory)


@pytest.fixture(params=TRAINED)
def name(request):
    return request.param


@pytest.fixture
def trained(name, demo):
    return demo / TRAINED[name]


@pytest.fixture(params=["shipped", "trained"])
def bundle(request, name, trained):
    return trained if request.param == "trained" else BUNDLES / name


def inputs_for(bundle):
    """Random images of the shape that the metadata states; where channels are views, also with one absent."""
    image = read_json(bundle / "configs" / "metadata.json")["network_data_format"]["inputs"]["image"]
    whole = torch.rand(1, image["num_channels"], *image["spatial_shape"], generator=torch.Generator().manual_seed(0))
    return [whole, torch.cat([whole[:, :1] * (whole.shape[1] == 1), whole[:, 1:]], dim=1) * 0.5]


def test_verify_metadata(bundle):
    monai.bundle.verify_metadata(meta_file=str(bundle / "configs" / "metadata.json"), filepath=str(SCHEMA))


def test_verify_net_in_out(bundle):
    files = {"meta_file": "metadata.json", "config_file": "inference.json"}
    monai.bundle.verify_net_in_out("network_def", **{key: str(bundle / "configs" / f) for key, f in files.items()})


@pytest.mark.parametrize(
    ("configs", "kind"),
    [(["train.json"], "train"), (["train.json", "evaluate.json"], "train"), (["inference.json"], "infer")],
    ids=["train", "evaluate", "inference"],
)
def test_check_properties(bundle, name, configs, kind, demo, tmp_path):
    data = demo / "data" / ("connectomes" if name.startswith("medidl") else "phantom")
    settings = {"bundle_root": str(bundle), "dataset_dir": str(data), "output_dir": str(tmp_path / "out")}
    workflow = ConfigWorkflow([str(bundle / "configs" / config) for config in configs], workflow_type=kind, **settings)
    workflow.initialize()
    assert workflow.check_properties() == []
    assert not (tmp_path / "out").exists()


def test_load_gives_the_trained_network_and_its_export_the_same_outputs(trained, tmp_path):
    copy_bundle(trained, bundle := tmp_path / "moved")
    network = monai.bundle.load("moved", bundle_dir=tmp_path, workflow_type="inference", device="cpu").eval()
    saved = torch.load(bundle / "models" / "model.pt", weights_only=True)
    torch.testing.assert_close(network.state_dict(), saved, rtol=0, atol=0, equal_nan=True)

    config = str(bundle / "configs" / "inference.json")
    monai.bundle.ckpt_export(config_file=config, bundle_root=str(bundle), use_trace=True)
    exported, metadata, _ = load_net_with_metadata(bundle / "models" / "model.ts")
    assert metadata["task"] in TRAINED
    with torch.no_grad():
        outputs = [network(image) for image in inputs_for(bundle)]
        assert not torch.equal(*outputs)
        torch.testing.assert_close([exported(image) for image in inputs_for(bundle)], outputs, rtol=1e-4, atol=1e-5)
