"""Composition with `_target_` keys, stored configurations and the user's config directories."""

import sys

import pytest

import speechlab
from speechlab import SpeechlabError
from speechlab.cli.launch import hydra_main
from speechlab.core.checkpoint import Checkpoint
from speechlab.training import loop

ASR = "task=asr_wavenet"
CUSTOM_MODEL = ["model=custom", "model._target_=lab.nets.Net", "model.num_heads=4"]


@pytest.fixture
def write_checkpoint(format_1_directory, tmp_path):
    """A function that copies a recogniser's checkpoint with some of its config groups replaced."""

    def write_copy(**groups):
        checkpoint = Checkpoint.read(format_1_directory / "asr.ckpt")
        checkpoint.config.update(groups)
        checkpoint.write(tmp_path / "model.ckpt")
        return tmp_path / "model.ckpt"

    return write_copy


@pytest.fixture
def config_directory(tmp_path):
    files = {
        "model/mine.yaml": "_target_: lab.nets.Net\nwidth: 8",
        "model/wavenet_large.yaml": "channels: 8",
        "experiment/mine.yaml": "# @package _global_\n"
        "defaults: [{override /task: asr_wavenet}, {override /model: mine}]\nseed: 5",
        "experiment/slow.yaml": "# @package _global_\noptimizer: {lr: 0.125}",
        "experiment/typo.yaml": "# @package _global_\ndefaults: [slow]\ntrainr: {devices: 1}",
        "experiment/headless.yaml": "seed: 5",
    }
    directory = tmp_path / "my conf (新)"
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


def test_target_arguments_need_no_plus(launched_configs):
    optimizer = ["optimizer._target_=torch.optim.SGD", "optimizer.momentum=0.9", "+optimizer.lr=1"]
    speechlab.train(ASR, *CUSTOM_MODEL, "+model.depth=2", *optimizer, "trust=lab", "debug=null")
    (config,) = launched_configs
    expected = {"name": "custom", "_target_": "lab.nets.Net", "num_heads": 4, "depth": 2}
    assert config["model"] == expected
    assert (config["optimizer"]["momentum"], config["optimizer"]["lr"]) == (0.9, 1)
    assert config["trust"] == ["lab"]


def test_resume_keeps_stored_targets_only_with_trust(launched_configs):
    scheduler = ["scheduler._target_=lab.Decay", "scheduler.gamma=0.5"]
    run = speechlab.train(ASR, *CUSTOM_MODEL, *scheduler, "callbacks=early_stopping", "trust=lab")
    resume = f"resume={run.directory}"
    with pytest.raises(SpeechlabError, match=r"add trust=lab\.nets"):
        speechlab.train(resume)
    with pytest.raises(SpeechlabError, match=r"lab\.Decay"):
        speechlab.train(resume, "model._target_=lab.nets.Net")
    speechlab.train(resume, "trust=[lab]")
    assert launched_configs[1] == launched_configs[0]


@pytest.mark.integration
def test_resume_may_change_logger_and_keeps_wandb_project(launched_configs):
    run = speechlab.train(ASR, "logger.project=mine")
    speechlab.train(f"resume={run.directory}", "logger=[wandb,csv]")
    speechlab.train(f"resume={run.directory}", "logger=csv")
    speechlab.train(f"resume={run.directory}")
    loggers = [config["logger"] for config in launched_configs[1:]]
    assert [(logger["wandb"], logger["csv"], logger.get("project")) for logger in loggers] == [
        (True, True, "mine"),
        (False, True, None),
        (False, True, None),
    ]


@pytest.mark.parametrize(
    "override", ["init_from=a.ckpt", "hydra.run.dir=other", "debug=overfit", "scheduler.gamma=0.5"]
)
def test_resume_rejects_override_that_it_would_drop(override, format_1_directory):
    with pytest.raises(SpeechlabError, match=override.split("=")[0]):
        speechlab.train(f"resume={format_1_directory / 'unfinished_asr_run'}", override)


@pytest.mark.integration
def test_sweep_ranks_and_resume_hint_receive_trust(launched_configs, monkeypatch, capsys):
    def interrupt_training(config, *_):
        launched_configs.append((config["logger"]["csv"], sys.argv[-1]))
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "run_training", interrupt_training)
    monkeypatch.setattr(hydra_main, "report_sweep", lambda _: [])
    groups = ["callbacks=early_stopping", "logger=[wandb,csv]"]
    with pytest.raises(SystemExit):
        hydra_main.launch_training(["-m", ASR, *CUSTOM_MODEL, "model.depth=1,2", *groups])
    assert launched_configs == [(True, "trust=lab.nets")]
    assert capsys.readouterr().err.endswith("/0 trust=lab.nets\n")


def test_stored_network_needs_trust_for_init_from_and_evaluation(
    launched_configs, write_checkpoint
):
    model = {"name": "mine", "_target_": "lab.nets.Net", "width": 8}
    path = write_checkpoint(model=model, trust=["lab"])
    with pytest.raises(SpeechlabError, match=r"trust=lab\.nets"):
        speechlab.evaluate(f"ckpt={path}")
    with pytest.raises(SpeechlabError, match=r"trust=lab\.nets"):
        speechlab.train(ASR, f"init_from={path}")
    speechlab.train(ASR, f"init_from={path}", "trust=lab.nets")
    assert launched_configs[0]["model"] == model


@pytest.mark.integration
def test_init_from_inherits_only_the_default_optimizer(launched_configs, write_checkpoint):
    path = write_checkpoint(optimizer={"lr": 0.25})
    speechlab.train(ASR, f"init_from={path}")
    speechlab.train(ASR, f"init_from={path}", "scheduler._target_=lab.Decay")
    write_checkpoint(optimizer={"_target_": "lab.Optimizer", "lr": 0.25})
    speechlab.train(ASR, f"init_from={path}")
    assert [config["optimizer"]["lr"] for config in launched_configs] == [0.25, 5e-3, 5e-3]
    assert "_target_" not in launched_configs[-1]["optimizer"]


def test_config_directory_works_in_command_and_in_python(launched_configs, config_directory):
    overrides = ["experiment=mine", "model.depth=2"]
    hydra_main.launch_training([overrides[0], "--config-dir", str(config_directory), overrides[1]])
    run = speechlab.train(f"--config-dir={config_directory}", *overrides)
    speechlab.train(f"resume={run.directory}", "trust=lab")
    expected = {"name": "mine", "_target_": "lab.nets.Net", "width": 8, "depth": 2}
    assert [(config["seed"], config["model"]) for config in launched_configs] == [(5, expected)] * 3


@pytest.mark.integration
def test_experiment_takes_precedence_over_init_from(
    launched_configs, config_directory, write_checkpoint
):
    arguments = [ASR, "-cd", config_directory, f"init_from={write_checkpoint()}"]
    speechlab.train(*arguments, "experiment=slow")
    speechlab.train(*arguments, "experiment=mine")
    assert launched_configs[0]["optimizer"]["lr"] == 0.125
    assert launched_configs[1]["model"] == {"name": "mine", "_target_": "lab.nets.Net", "width": 8}


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("experiment=typo", "trainr.devices .* Did you mean 'trainer'"),
        ("experiment=headless", "experiment.seed .* @package _global_"),
        ("model=wavenet_large", "wavenet_large.yaml would be ignored"),
        ("experiment=mien", "Did you mean 'mine'"),
    ],
)
def test_config_directory_errors_name_the_cause(override, expected, config_directory):
    with pytest.raises(SpeechlabError, match=expected):
        speechlab.train("--config-dir", config_directory, ASR, override)
