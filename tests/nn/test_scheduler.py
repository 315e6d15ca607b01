import pytest
import torch

from speechlab.nn.scheduler import WarmupStableDecayLR


def build_optimizer(*peak_lrs):
    return torch.optim.SGD([{"params": [torch.zeros(1)], "lr": lr} for lr in peak_lrs])


def get_learning_rates(optimizer):
    return [group["lr"] for group in optimizer.param_groups]


@pytest.mark.parametrize(
    ("options", "factor_by_progress"),
    [
        ({}, {0: 0, 0.05: 0.5, 0.1: 1, 0.6: 1, 0.8: 0.5, 1: 0}),
        ({"start_factor": 0.2, "end_factor": 0.1}, {0: 0.2, 0.05: 0.7, 0.5: 1, 0.8: 0.6, 1: 0.1}),
        ({"min_factor": 0.3}, {0: 0.3, 0.05: 0.5, 0.95: 0.3, 1.5: 0.3}),
        ({"warmup_fraction": 0}, {0: 1, 0.8: 0.5}),
        ({"decay_fraction": 0}, {0.05: 0.5, 1: 1}),
        ({"warmup_fraction": 1, "decay_fraction": 1}, {0.25: 0.25, 0.5: 0.5, 0.75: 0.25}),
    ],
    ids=["default", "end_points", "minimum", "no_warmup", "no_decay", "overlapping_phases"],
)
def test_scheduler_scales_each_group_by_progress(options, factor_by_progress):
    optimizer = build_optimizer(2.0, 0.5)
    state = {"progress": 0}
    scheduler = WarmupStableDecayLR(
        optimizer,
        lambda: state["progress"],
        **{"warmup_fraction": 0.1, "decay_fraction": 0.4} | options,
    )
    for progress, factor in factor_by_progress.items():
        state["progress"] = progress
        scheduler.step()
        assert get_learning_rates(optimizer) == pytest.approx([2.0 * factor, 0.5 * factor])
        assert scheduler.get_last_lr() == get_learning_rates(optimizer)


def test_scheduler_applies_start_factor_at_construction():
    optimizer = build_optimizer(2.0)
    WarmupStableDecayLR(optimizer, lambda: 0, 0.1, 0.4, start_factor=0.25)
    assert get_learning_rates(optimizer) == [0.5]


def test_scheduler_keeps_peak_lr_after_optimizer_state_is_restored():
    optimizer, restored_optimizer = build_optimizer(2.0), build_optimizer(2.0)
    WarmupStableDecayLR(optimizer, lambda: 0.05, 0.1, 0.4)
    restored_optimizer.load_state_dict(optimizer.state_dict())
    WarmupStableDecayLR(restored_optimizer, lambda: 0.5, 0.1, 0.4)
    assert get_learning_rates(restored_optimizer) == [2.0]
