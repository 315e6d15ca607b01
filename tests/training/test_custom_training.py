import csv

import pytest

import speechlab
from speechlab import SpeechlabError

pytestmark = pytest.mark.slow

CONFORMER_OVERRIDES = [
    *("task=asr_wavenet", "model=custom", "model._target_=torchaudio.models.Conformer"),
    *("model.input_dim=80", "model.num_heads=4", "model.ffn_dim=128", "model.num_layers=2"),
    *("model.depthwise_conv_kernel_size=15", "data.batch_s=8", "data.limit=16"),
]
CONV_TASNET_OVERRIDES = [
    *("task=speaker_extraction", "model=custom", "model._target_=torchaudio.models.ConvTasNet"),
    *("model.enc_kernel_size=32", "model.enc_num_feats=64", "model.msk_num_feats=32"),
    *("model.msk_num_hidden_feats=64", "model.msk_num_layers=5", "model.msk_num_stacks=1"),
    *("data.sample_rate=8000", "data.batch_size=6", "data.crop_s=0.6"),
    *("data.val_mixtures=4", "data.test_mixtures=2"),
]


def train_with_csv_logger(overrides, step_count, run_directory):
    """Return the result of a run, and its logged training losses."""
    result = speechlab.train(
        *overrides,
        f"trainer.max_steps={step_count}",
        "task.validations=1",
        "logger=csv",
        f"hydra.run.dir={run_directory}",
    )
    with next(run_directory.rglob("metrics.csv")).open() as file:
        rows = list(csv.DictReader(file))
    return result, [float(row["train/loss"]) for row in rows if row["train/loss"]]


def test_conformer_learns_and_reloads_only_with_trust(tmp_path):
    result, losses = train_with_csv_logger(CONFORMER_OVERRIDES, 125, tmp_path / "run")
    assert losses[-1] < 0.7 * losses[0]

    checkpoint, trust = result.checkpoint_path, "trust=torchaudio.models"
    evaluation = [f"ckpt={checkpoint}", f"hydra.run.dir={tmp_path / 'evaluation'}"]
    fine_tuning = ["task=asr_wavenet", f"init_from={checkpoint}", "data.limit=16", "logger=csv"]
    fine_tuning += ["trainer.max_steps=1", f"hydra.run.dir={tmp_path / 'fine_tuning'}"]
    resumption = [f"resume={result.directory}", "trainer.max_steps=127"]
    with pytest.raises(SpeechlabError, match=trust):
        speechlab.evaluate(*evaluation)
    for overrides in (fine_tuning, resumption):
        with pytest.raises(SpeechlabError, match=trust):
            speechlab.train(*overrides)

    test_loss = result.metrics["test/loss"]
    assert speechlab.evaluate(*evaluation, trust).metrics["test/loss"] == pytest.approx(test_loss)
    fine_tuned = speechlab.train(*fine_tuning, trust)
    assert fine_tuned.metrics["test/loss"] == pytest.approx(test_loss, rel=0.2)
    assert speechlab.train(*resumption, trust).metrics["train/steps"] == 127


def test_conv_tasnet_learns_to_separate(tmp_path):
    result, losses = train_with_csv_logger(CONV_TASNET_OVERRIDES, 300, tmp_path / "run")
    assert losses[-1] < losses[0] - 1.5
    assert result.metrics["val/si_sdri"] > 1
