"""Two real gloo processes against one: on the processor, and sharing a GPU if there is one.

Training is one step of plain gradient descent, so the weights are equal only if the gradients were.
"""

import json
import re

import pandas as pd
import pytest
import torch

from custom.data import write_connectomes, write_phantom
from tests.commands import BUNDLES, infer, train
from tests.engines.two_processes import work
from tests.forking import forked
from tests.toy import TOY, write_cohort

pytestmark = pytest.mark.whole_system

ONE_STEP = {
    "epochs": 1,
    "val_interval": 1,
    "batch_size": 4,
    "optimizer": {"_target_": "torch.optim.SGD", "params": "$@network.parameters()", "lr": 0.1},
    "report#sections": [],
    "size": "tiny",
    "precision": "float32",
    "num_workers": 0,
    "validation_fraction": 0.3,
}
# Solved after training from a handful of subjects, which magnifies rounding.
FITTED = r"anatomy\.|agreement\."
SMALL_CLIPS = {"image_size": [32, 32], "frames": 4}


GPU = pytest.param("cuda:0", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


@pytest.fixture(scope="module", params=["cpu", GPU])
def runs(request, starter, tmp_path_factory):
    """Each bundle's output from one process and from two, and the paths that each of the two wrote."""
    folder = tmp_path_factory.mktemp("distributed")
    vectors = write_cohort(folder / "vectors", 13, split=["train"] * 8 + ["validation"] * 5)
    cines = write_phantom(folder / "cines", 9, views=("2ch", "4ch"), missing=0.3, frames=4, masks="ed_es")
    graphs = write_connectomes(folder / "graphs", 15)
    cases = {
        "toy": (TOY, vectors, {"network_def#dropout": 0, "train#sampler#draws": 4, "size": "small"}),
        "movid": (
            "movid_classification",
            cines,
            {"train#sampler#draws": 4, "poses": 1, "explain": False, "segmenter": str(starter)} | SMALL_CLIPS,
        ),
        "segmentation": (
            "cardiac_segmentation",
            cines,
            {"steps_per_epoch": 1, "spacing": 3.0, "patch_size": [32, 32, 1]},
        ),
        "medidl": ("medidl_classification", graphs, {"train#sampler#draws": 4, "explain": False, "encoder": "gin"}),
        "mae": ("mae_pretraining", cines, {"train#sampler#draws": 4} | SMALL_CLIPS),
    }
    jobs = [
        {
            "config_file": [str(BUNDLES / root / "configs" / name) for name in ("train.json", "multi_gpu_train.json")],
            "dataset_dir": str(data),
            "output_dir": str(folder / "two" / name),
            "device": request.param,
        }
        | ONE_STEP
        | settings
        for name, (root, data, settings) in cases.items()
    ]
    with forked(work, 0, jobs, folder) as first, forked(work, 1, jobs, folder) as second:
        for process in (first, second):
            process.join()
            assert process.exitcode == 0
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for name, (root, data, settings) in cases.items():
            train(root, data, folder / "one" / name, device=request.param, **ONE_STEP | settings)
    return folder


@pytest.mark.parametrize("name", ["toy", "movid", "segmentation", "medidl", "mae"])
def test_gradients_statistics_and_validation_equal_one_processs(runs, name):
    one, two = (runs / count / name for count in ("one", "two"))
    weights = [torch.load(run / "models" / "model.pt") for run in (two, one)]
    learned = [{key: value for key, value in state.items() if not re.match(FITTED, key)} for state in weights]
    torch.testing.assert_close(*learned, rtol=1e-3, atol=1e-4)
    pd.testing.assert_frame_equal(*(pd.read_csv(run / "history.csv") for run in (two, one)), rtol=1e-3, atol=1e-4)


def test_inference_shares_the_subjects_out_into_one_folder(runs, tmp_path):
    alone = infer(runs / "two" / "toy", runs / "vectors", tmp_path)
    assert (runs / "archive" / "predictions.csv").read_text() == (alone / "predictions.csv").read_text()
    for rank, count in enumerate((7, 6)):
        paths = json.loads((runs / f"archived{rank}.json").read_text())
        assert len({path for path in paths if re.search(r"\.subjects/.*npz", path)}) == count


def test_only_the_first_process_writes_results(runs):
    first, second = (json.loads((runs / f"written{rank}.json").read_text()) for rank in (0, 1))
    assert any(path.startswith(str(runs / "two")) for path in first)
    assert not any(path.startswith(str(runs / "two")) for path in second)
