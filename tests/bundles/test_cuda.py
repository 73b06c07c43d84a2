"""Every kind of network on a GPU, through the real commands and on generated data."""

import json
import signal
import warnings

import monai.bundle
import nibabel as nib
import numpy as np
import pandas as pd
import PIL.Image
import pytest
import torch
from ignite.engine import Events

from custom.data import write_connectomes, write_phantom
from tests.commands import BUNDLES, evaluate, infer, metrics_of, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

MOVID, MAE, SEGMENTATION, MEDIDL = (
    "movid_classification",
    "mae_pretraining",
    "cardiac_segmentation",
    "medidl_classification",
)
BRIEF = {"size": "tiny", "epochs": 2, "batch_size": 4, "val_interval": 1, "report#sections": []}
CLIPS = {"image_size": [32, 32], "frames": 4}
SLICES = {"steps_per_epoch": 4, "spacing": 3.0, "patch_size": [32, 32, 1]}
IMAGES = {"image_side": 32, "explain": 1}
THRIFTY = {"accumulation_steps": 2, "gradient_checkpointing": True}
CASES = {
    "movid": (MOVID, "cines", CLIPS),
    "movid base": (MOVID, "cines", CLIPS | THRIFTY | {"size": "base", "poses": 1}),
    "mae": (MAE, "cines", CLIPS),
    "mae base": (MAE, "cines", CLIPS | THRIFTY | {"size": "base"}),
    "mae compiled": (MAE, "cines", CLIPS | {"stem": "cinema", "compile": True}),
    "unet": (SEGMENTATION, "cines", SLICES),
    "convunetr": (SEGMENTATION, "cines", SLICES | THRIFTY | {"stem": "cinema", "test_augmentation": True}),
    "tangent": (MEDIDL, "graphs", {"epoch_subjects": 16}),
    "edges": (MEDIDL, "graphs", {"encoder": "edges", "harmonisation": "combat", "epoch_subjects": 16}),
    "gin": (MEDIDL, "graphs", {"encoder": "gin"}),
    "pixels": (MEDIDL, "xrays", IMAGES | {"encoder": "pixels", "epoch_subjects": 16}),
    "cnn": (MEDIDL, "xrays", IMAGES | {"encoder": "cnn"}),
    "vit": (MEDIDL, "xrays", IMAGES | THRIFTY | {"encoder": "vit"}),
    "swin": (MEDIDL, "volumes", IMAGES | THRIFTY | {"encoder": "swin", "prepared": True}),
}
TABLES = {MOVID: "predictions", MEDIDL: "predictions", MAE: "reconstruction"}


@pytest.fixture(scope="module")
def cohorts(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("cuda"), np.random.default_rng(0)
    for kind, ending in {"xrays": "png", "volumes": "nii.gz"}.items():
        (folder / kind).mkdir()
        rows = [(index, f"{index}.{ending}", ("normal", "sick")[index % 2], 30 + index) for index in range(20)]
        pd.DataFrame(rows, columns=["subject", "image", "label", "age"]).to_csv(
            folder / kind / "subjects.csv", index=False
        )
    for index in range(20):
        volume = rng.integers(50, 150, (32, 32, 32), np.uint8)
        volume[8:16, 8:16] += 60 * (index % 2)
        PIL.Image.fromarray(volume[..., 0]).save(folder / "xrays" / f"{index}.png")
        nib.save(nib.Nifti1Image(volume, np.eye(4)), folder / "volumes" / f"{index}.nii.gz")
    write_phantom(folder / "cines", 10, views=("2ch", "4ch"), missing=0.3, frames=4, masks="ed_es")
    write_connectomes(folder / "graphs", 24)
    for table in folder.glob("*/subjects.csv"):
        pd.read_csv(table).head(4).to_csv(table.with_name("few.csv"), index=False)
    return folder


def with_handler(folder, name):
    (folder / "handler.json").write_text(json.dumps({"+train#handlers": [{"_target_": f"{__name__}.{name}"}]}))
    return folder / "handler.json"


class WarnOfWaiting:
    """From the second epoch on, any step but its last, which reads the losses back, warns if the host waits."""

    def attach(self, engine):
        def watch():
            state = engine.state
            torch.cuda.set_sync_debug_mode(int(state.epoch > 1 and state.iteration % state.epoch_length > 0))

        engine.add_event_handler(Events.ITERATION_STARTED, watch)


class StopInSecondEpoch:
    armed = False

    def attach(self, engine):
        if self.armed:
            engine.add_event_handler(Events.EPOCH_STARTED(once=2), lambda: signal.raise_signal(signal.SIGTERM))


@pytest.mark.parametrize("case", CASES)
def test_training_never_waits_and_predictions_equal_a_processors(case, cohorts, tmp_path):
    bundle, data, settings = CASES[case]
    with warnings.catch_warnings(record=True, action="always") as caught:
        run = train(
            bundle, cohorts / data, tmp_path / "run", with_handler(tmp_path, "WarnOfWaiting"), **BRIEF | settings
        )
    waits = {f"{w.filename}:{w.lineno}" for w in caught if "synchronizing CUDA operation" in str(w.message)}
    assert np.isfinite(pd.read_csv(run / "history.csv").to_numpy()).all()
    assert {value.device.type for value in torch.load(run / "models" / "model.pt").values()} == {"cpu"}

    devices = {"cpu": ("cpu", "float32"), "full": ("cuda", "float32"), "mixed": ("cuda", "auto")}
    results = {}
    for name, (device, precision) in devices.items():
        out = infer(
            run,
            cohorts / data / "few.csv",
            tmp_path / name,
            device=device,
            precision=precision,
            **{"report#sections": []},
        )
        if bundle == SEGMENTATION:
            results[name] = np.concatenate(
                [nib.load(p).get_fdata().ravel() for p in sorted(out.glob("*/*_seg.nii.gz"))]
            )
        else:
            results[name] = pd.read_csv(out / f"{TABLES[bundle]}.csv").select_dtypes("float").dropna(axis=1).to_numpy()
    assert np.abs(results["full"] - results["cpu"]).mean() < 0.002
    assert np.abs(results["mixed"] - results["cpu"]).mean() < 0.02
    assert not waits


def test_the_starter_segments_as_well_in_mixed_precision(cohorts, tmp_path):
    data = write_phantom(tmp_path / "data", 2, views=["sax"], frames=4)
    cpu, gpu = (metrics_of(evaluate(BUNDLES / SEGMENTATION, data, tmp_path / d, device=d)) for d in ("cpu", "cuda"))
    assert gpu["dice"] == pytest.approx(cpu["dice"], abs=0.005)


def test_the_logistic_baseline_equals_a_processors(cohorts, tmp_path):
    runs = [train(MEDIDL, cohorts / "graphs", tmp_path / d, "logistic.json", device=d) for d in ("cpu", "cuda")]
    pd.testing.assert_frame_equal(*(pd.read_csv(run / "predictions.csv") for run in runs), atol=0.002)


@pytest.mark.parametrize("case", ["movid", "mae", "unet", "gin"])
def test_a_gpu_without_bfloat16_learns_in_scaled_float16(case, cohorts, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation)
    bundle, data, settings = CASES[case]
    settings = BRIEF | settings | {"epochs": 12, "val_interval": 12}
    half, full = (
        pd.read_csv(train(bundle, cohorts / data, tmp_path / kind, precision=kind, **settings) / "history.csv")
        for kind in ("auto", "float32")
    )
    assert half["train_loss"][-3:].mean() == pytest.approx(full["train_loss"][-3:].mean(), rel=0.1)


@pytest.mark.parametrize("case", ["movid", "mae"])
@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_a_run_stopped_on_a_gpu_goes_on(case, device, cohorts, tmp_path, monkeypatch):
    bundle, data, settings = CASES[case]
    arguments = bundle, cohorts / data, tmp_path / "run", with_handler(tmp_path, "StopInSecondEpoch")
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="Stopped"):
        patch.setattr(StopInSecondEpoch, "armed", True)
        train(*arguments, **BRIEF | settings)
    first = pd.read_csv(tmp_path / "run" / "history.csv")
    history = pd.read_csv(train(*arguments, device=device, **BRIEF | settings) / "history.csv")
    assert history["epoch"].tolist() == [1, 2] and history["train_loss"][0] == first["train_loss"][0]


def test_running_out_of_memory_names_the_setting(cohorts, tmp_path):
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 2**30
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.get_device_properties(0).total_memory)
    try:
        with pytest.raises(SystemExit, match="Lower batch_size"):
            train(MAE, cohorts / "cines", tmp_path, size="base", batch_size=32)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize("case", ["movid", "mae", "tangent"])
def test_a_trace_from_a_processor_runs_on_a_gpu(case, cohorts, tmp_path):
    bundle, data, settings = CASES[case]
    run = train(bundle, cohorts / data, tmp_path / "run", **BRIEF | settings)
    network = monai.bundle.load("run", bundle_dir=tmp_path, workflow_type="inference", device="cpu").eval()
    given = json.loads((run / "configs" / "metadata.json").read_text())["network_data_format"]["inputs"]["image"]
    image = 0.1 * torch.rand(1, given["num_channels"], *given["spatial_shape"])
    with torch.no_grad():
        traced = torch.jit.trace(network, image, check_trace=False)
        expected = network(image)
        torch.testing.assert_close(traced.cuda()(image.cuda()).cpu(), expected, atol=1e-3, rtol=1e-3)
