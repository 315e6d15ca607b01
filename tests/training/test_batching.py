import numpy as np
import pytest

from speechlab.training.batching import BucketSampler

LENGTHS = np.random.default_rng(0).integers(50, 1500, 400)


def sample_epoch(processed_count=0, batch_length=6000, **options):
    sampler = BucketSampler(LENGTHS, batch_length, 1, lambda: processed_count, **options)
    return [plan.indices for plan in sampler]


@pytest.mark.parametrize("batch_length", [1, 700, 6000, 1e9])
def test_bucket_sampler_yields_each_index_once_per_epoch(batch_length):
    batches = sample_epoch(batch_length=batch_length)
    assert all(batches)
    assert sorted(index for batch in batches for index in batch) == list(range(400))


def test_bucket_sampler_groups_similar_lengths():
    batches = sample_epoch()
    assert np.median([np.ptp(LENGTHS[batch]) for batch in batches]) < np.ptp(LENGTHS) / 3
    assert all(4400 < LENGTHS[batch].sum() < 7600 for batch in batches)


def test_bucket_sampler_reshuffles_each_epoch():
    first_epoch = sample_epoch()
    second_epoch = sample_epoch(processed_count=len(first_epoch))
    assert not set(map(frozenset, first_epoch)) & set(map(frozenset, second_epoch))


def test_bucket_sampler_resumes_mid_epoch():
    first_epoch = sample_epoch()
    second_epoch = sample_epoch(processed_count=len(first_epoch))
    assert sample_epoch(processed_count=7) == first_epoch[7:] + second_epoch[:7]


def test_bucket_sampler_shards_epoch_equally_across_ranks():
    shards = [sample_epoch(rank=rank, world_size=3) for rank in range(3)]
    assert len({len(shard) for shard in shards}) == 1
    indices = [index for shard in shards for batch in shard for index in batch]
    assert sorted(indices) == list(range(400))
