from collections import Counter

import pytest
import torch
from monai.transforms import Compose, RandGaussianNoised

from custom.data import EpochSampler, SubjectDataset, SubjectStream, prepare_subjects, read_cohort
from custom.data.samplers import Draw
from custom.errors import InputError
from tests.toy import LoadVectord, write_cohort


@pytest.fixture
def cohort(tmp_path):
    return read_cohort(write_cohort(tmp_path / "data", 4))


def test_augmentation_depends_on_the_draws_address_alone(cohort):
    dataset = SubjectDataset(cohort, LoadVectord(), Compose([RandGaussianNoised("image", prob=1)]))
    first, other_epoch, other_place, again = (
        dataset[Draw(0, *address)]["image"] for address in [(1, 0), (2, 0), (1, 1), (1, 0)]
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other_epoch)
    assert not torch.equal(first, other_place)


def test_preprocessing_cannot_see_the_label(cohort):
    dataset = SubjectDataset(cohort, lambda data: {**data, "keys": sorted(data)})
    assert dataset[0] == {"subject": "s0", "keys": ["scans", "subject"]}


def test_unreadable_scans_are_listed_together_or_skipped(cohort, tmp_path):
    for name in ("s1", "s3"):
        (tmp_path / "data" / f"{name}.npy").write_bytes(b"")
    with pytest.raises(InputError, match=r"(?s)Subject s1.*Subject s3.*2 problems"):
        prepare_subjects(SubjectDataset(cohort, LoadVectord()))
    stream = SubjectStream(cohort, LoadVectord())
    assert [sample["subject"] for sample in stream] == ["s0", "s2"]
    assert list(stream.errors) == ["s1", "s3"]


def test_a_balanced_batch_gives_a_rare_class_pairs_of_different_subjects():
    subjects = [{"label": "rare" if number < 3 else "common"} for number in range(33)]
    sampler = EpochSampler(SubjectDataset(subjects, dict), batch_size=4, balanced=True, draws=200)
    for batch in sampler:
        assert len({draw.item for draw in batch}) == 4
        assert Counter(subjects[draw.item]["label"] for draw in batch) == {"rare": 2, "common": 2}
    assert len(sampler) == 50


def test_a_plain_epoch_holds_every_subject_in_a_new_order():
    sampler = EpochSampler(SubjectDataset([{}] * 12, dict), batch_size=4)
    first = [draw.item for batch in sampler for draw in batch]
    sampler.set_epoch(1)
    second = [draw.item for batch in sampler for draw in batch]
    assert sorted(first) == sorted(second) == list(range(12))
    assert first != second
