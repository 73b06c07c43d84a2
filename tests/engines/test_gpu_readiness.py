"""What a GPU would meet, without one."""

import os
import shutil
import warnings
from datetime import timedelta
from multiprocessing.reduction import ForkingPickler
from types import SimpleNamespace

import joblib
import pytest
import torch
import torch.distributed as dist

from custom.data import EpochSampler
from custom.engines import AutocastInferer, HeartInferer, ReadAheadLoader, default_workers, distributed
from custom.explain import Explained
from custom.networks import CineEncoder, MaskedAutoencoder, MoViDNet
from custom.runs.steps import plain_errors
from tests.benchmarks import gpu_check

CLIP = (32, 32, 4)


class Kept:
    """Holds a tensor of 1 MB for each subject."""

    def __init__(self, count):
        self.data = [{"image": torch.full((2**18,), float(index))} for index in range(count)]

    def __len__(self):
        return len(self.data)

    def __getitem__(self, draw):
        return self.data[draw.item] | {"loader": os.getpid()}


def test_kept_samples_reach_a_spawned_worker_without_file_descriptors():
    kept = Kept(3)
    received = ForkingPickler.loads(ForkingPickler.dumps(ReadAheadLoader(kept, num_workers=1).dataset))
    assert not any(sample["image"].is_shared() for sample in kept.data)
    assert torch.equal(received[SimpleNamespace(item=2)]["image"], kept.data[2]["image"])


@pytest.mark.parametrize(("cores", "ranks", "workers"), [(64, 1, 8), (4, 1, 3), (16, 4, 3), (2, 4, 0)])
def test_the_ranks_share_the_cores_that_the_job_may_use(cores, ranks, workers, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(joblib, "cpu_count", lambda: cores)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    assert (default_workers("cuda:0"), default_workers("cpu")) == (workers, 0)


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="no /dev/shm")  # noqa: PTH112
@pytest.mark.parametrize(("megabytes", "workers"), [(12, 1), (4, 0)])
def test_only_as_many_workers_start_as_shared_memory_holds(megabytes, workers, monkeypatch, caplog):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=megabytes * 2**20))
    sampler = EpochSampler(kept := Kept(6), batch_size=2)
    loader = ReadAheadLoader(kept, batch_sampler=sampler, num_workers=2)
    for epoch in (1, 2):
        sampler.set_epoch(epoch)
        batches = list(loader)
        assert [batch["image"][:, 0].tolist() for batch in batches] == [[d.item for d in draws] for draws in sampler]
        assert len({int(batch["loader"][0]) for batch in batches} - {os.getpid()}) == workers
    assert caplog.text.count("--shm-size") == 1


@pytest.mark.parametrize(
    ("error", "mend"),
    [
        (RuntimeError("unable to allocate shared memory(shm) for file </torch_1_2_0>"), "--shm-size"),
        (torch.OutOfMemoryError(), "--device cpu"),
    ],
)
def test_a_lack_of_memory_outside_a_training_step_names_a_mend_that_applies(error, mend):
    with pytest.raises(SystemExit, match=mend) as stop, plain_errors():
        raise error
    assert "batch_size" not in stop.value.code


def test_processes_wait_for_hours(monkeypatch):
    asked = {}
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setattr(dist, "init_process_group", lambda backend, **options: asked.update(options))
    distributed.join_processes("cpu")
    assert asked["timeout"] > timedelta(hours=12)


def test_buffers_are_not_broadcast_and_nothing_deprecated_is_used(monkeypatch):
    monkeypatch.setattr(distributed, "rank_and_world", lambda: (0, 2))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        with warnings.catch_warnings(action="error"):
            assert not distributed.distribute(torch.nn.BatchNorm1d(2)).will_sync_module_buffers()
    finally:
        dist.destroy_process_group()


def test_float32_is_not_tf32():
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    AutocastInferer("float32")
    assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32


def predictors():
    """Each with its input, and the parts that will have memory for one row only."""
    movid = MoViDNet(CineEncoder("tiny", CLIP, 2, "coarse"), 3, 2, poses=2, degrees=90)
    mae, segmenter = MaskedAutoencoder("tiny", CLIP, "coarse"), torch.nn.Conv3d(1, 4, 1)
    explained, clips = Explained(movid).eval(), torch.rand(2, 3, *CLIP)
    return {
        "movid": (lambda: AutocastInferer()(clips, explained), [movid.encoder]),
        "mae": (lambda: AutocastInferer()(clips, mae.eval().outputs), [mae.encoder.stem]),
        "segmenter": (lambda: HeartInferer([32, 32, 1])(clips, segmenter), [segmenter]),
    }


@torch.no_grad()
@pytest.mark.parametrize("name", ["movid", "mae", "segmenter"])
def test_prediction_takes_smaller_pieces_when_memory_runs_out(name):
    def one_row(module, inputs):
        if len(inputs[0]) > 1:
            refused.append(module)
            raise torch.OutOfMemoryError

    torch.manual_seed(0)
    (predict, parts), refused = predictors()[name], []
    expected = predict()
    for part in parts:
        part.register_forward_pre_hook(one_row)
    torch.testing.assert_close(predict(), expected, atol=1e-3, rtol=1e-3)
    assert set(refused) == set(parts)


def test_the_gpu_check_counts_a_steps_work_and_does_not_pass_without_a_gpu(monkeypatch):
    (one, duration), (two, _) = (gpu_check.step_rate("cpu", "tiny", CLIP, batch, 1) for batch in (1, 2))
    assert two == pytest.approx(2 * one) and one > 0 and duration > 0
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="finds no GPU"):
        gpu_check.main([])
