import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from speechlab.cli.launch import hydra_main

TRAIN_COMMAND = [sys.executable, "-m", "speechlab", "train"]
TWO_PROCESS_OVERRIDES = ["trainer.accelerator=cpu", "trainer.devices=2", "task.validations=2"]
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's loopback interface")


def start_process(command, working_directory, **variables):
    environment = os.environ | ENVIRONMENT | variables
    return subprocess.Popen(command, cwd=working_directory, env=environment, start_new_session=True)


def wait_for_exit_codes(*processes):
    try:
        return [process.wait(300) for process in processes]
    finally:
        for process in (process for process in processes if process.poll() is None):
            os.killpg(process.pid, signal.SIGKILL)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def read_single_run_metrics(working_directory):
    (run_directory,) = working_directory.glob("outputs/*/*")
    assert len(list(run_directory.glob("wandb/offline-run-*"))) == 1
    assert {path.name for path in working_directory.iterdir()} == {"outputs", "data"}
    return json.loads((run_directory / "metrics.json").read_text())


@pytest.mark.integration
@pytest.mark.parametrize(
    "frontend", ["log_mel", pytest.param("whisper_base", marks=pytest.mark.slow)]
)
def test_lightning_ddp_trains_recogniser_on_two_ranks(
    frontend, small_overrides, whisper_directory, tmp_path
):
    pretrained = [f"frontend.model_id={whisper_directory}", "frontend.trainable_layers=1"]
    command = [
        *TRAIN_COMMAND,
        *(f"frontend={frontend}", "model=wavenet"),
        *(pretrained if frontend == "whisper_base" else []),
        *small_overrides("asr_wavenet"),
        *TWO_PROCESS_OVERRIDES,
        "data.limit=5",
        "data.batch_s=3",
    ]
    assert wait_for_exit_codes(start_process([*command, "trainer.max_steps=12"], tmp_path)) == [0]
    assert read_single_run_metrics(tmp_path)["test/utterances"] == 5


@pytest.mark.slow
def test_torchrun_trains_extractor_on_two_ranks(small_overrides, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={find_free_port()}"]
    command = [
        *torchrun,
        *TRAIN_COMMAND[1:],
        *small_overrides("speaker_extraction"),
        *TWO_PROCESS_OVERRIDES,
        "trainer.max_steps=6",
    ]
    assert wait_for_exit_codes(start_process(command, tmp_path)) == [0]
    assert read_single_run_metrics(tmp_path)["test/trials"] == 8


@pytest.mark.slow
def test_slurm_trains_neural_tts_on_two_nodes(small_overrides, tmp_path):
    command = [
        *TRAIN_COMMAND,
        *small_overrides("tts_neural"),
        "trainer.accelerator=cpu",
        "trainer.num_nodes=2",
    ]
    command += ["trainer.max_steps=null", "trainer.max_time=00:00:00:02"]
    slurm_variables = {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "1", "SLURM_NNODES": "2"}
    slurm_variables |= {"SLURM_JOB_NAME": "voice", "SLURM_JOB_ID": "1", "SLURM_LOCALID": "0"}
    slurm_variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": find_free_port()}
    ranks = [
        start_process(command, tmp_path, **slurm_variables, SLURM_PROCID=n, SLURM_NODEID=n)
        for n in "01"
    ]
    assert wait_for_exit_codes(*ranks) == [0, 0]
    assert read_single_run_metrics(tmp_path)["train/seconds"] >= 2


@pytest.mark.slow
def test_ddp_run_resumes_after_sigint(small_overrides, tmp_path):
    run_directory = tmp_path / "run"
    command = [
        *TRAIN_COMMAND,
        *small_overrides("asr_wavenet"),
        *TWO_PROCESS_OVERRIDES,
        "task.validations=1000",
        "data.num_workers=1",
    ]
    process = start_process(
        [*command, "trainer.max_steps=10000", f"hydra.run.dir={run_directory}"], tmp_path
    )
    while not (run_directory / "last.ckpt").exists() and process.poll() is None:
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGINT)
    assert wait_for_exit_codes(process) == [128 + signal.SIGINT]
    overrides = ["trainer.max_steps=64", "task.validations=1"]
    assert wait_for_exit_codes(
        start_process([*TRAIN_COMMAND, f"resume={run_directory}", *overrides], tmp_path)
    ) == [0]
    assert json.loads((run_directory / "metrics.json").read_text())["train/steps"] == 64


@pytest.mark.slow
def test_sweep_runs_each_job_with_ddp(small_overrides, tmp_path):
    command = [
        *TRAIN_COMMAND,
        "-m",
        *small_overrides("asr_wavenet"),
        *TWO_PROCESS_OVERRIDES,
        "trainer.max_steps=4",
        "seed=1,2",
    ]
    assert wait_for_exit_codes(start_process([*command, "logger.mode=disabled"], tmp_path)) == [0]
    (sweep_directory,) = tmp_path.glob("outputs/*/*")
    assert len(list(sweep_directory.glob("*/metrics.json"))) == 2


@pytest.mark.parametrize("task_name", ["speaker_gmm", "tts_forest", "prosody_sfc"])
def test_single_process_tasks_reject_ddp_before_reading_corpus(task_name, capsys):
    with pytest.raises(SystemExit):
        hydra_main.launch_training(
            [f"task={task_name}", *TWO_PROCESS_OVERRIDES, "data=manifest", "data.root=."]
        )
    assert "runs in one process" in capsys.readouterr().err


def test_distributed_launch_rejects_single_device(tiny_overrides, monkeypatch, capsys):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(SystemExit):
        hydra_main.launch_training(tiny_overrides)
    assert "trainer.devices is 1" in capsys.readouterr().err
