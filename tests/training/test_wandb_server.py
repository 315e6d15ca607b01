"""`wandb sync` and online mode, against a mock of W&B's server on the loopback interface."""

import gzip
import json
import shlex
import subprocess
import sys
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import wandb
import yaml
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args
from wandb.sdk.lib.config_util import save_config_file_from_dict

from speechlab.cli.launch import hydra_main
from speechlab.files import get_bundled_path
from speechlab.training.reporting.loggers import open_loggers

pytestmark = pytest.mark.integration


class MockServer(ThreadingHTTPServer):
    """Stores one run. As on W&B's server, streamed lines replace those at their offset."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MockHandler)
        self.run = {}
        self.lines = defaultdict(dict)

    def read_rows(self, name):
        return [json.loads(line) for _, line in sorted(self.lines[f"wandb-{name}.jsonl"].items())]

    def answer_query(self, query, variables):
        if "upsertBucket" in query:
            self.run |= {key: value for key, value in variables.items() if value}
            project = {"name": self.run["project"], "entity": {"name": "team"}}
            bucket = {"id": "1", "name": self.run["name"], "project": project}
            return {"upsertBucket": {"bucket": bucket}}
        if "RunResumeStatus" in query:
            history = self.read_rows("history")
            bucket = {
                "name": self.run.get("name"),
                "historyLineCount": len(history),
                "eventsLineCount": 0,
                "logLineCount": 0,
                "historyTail": json.dumps([json.dumps(row) for row in history[-1:]]),
                "eventsTail": "[]",
                "summaryMetrics": "{}",
                "config": "{}",
                "wandbConfig": '{"t": 1}',
            }
            return {"model": {"bucket": bucket if history else None}}
        if "query ArtifactType" in query:
            return {"project": None}
        if "createArtifact(" in query:  # reported as a duplicate, so that no upload follows
            artifact = {"id": "1", "state": "COMMITTED", "artifactSequence": {}}
            return {"createArtifact": {"artifact": artifact}}
        if "createRunFiles" in query:
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}
        return {"viewer": {"id": "1", "entity": "team", "username": "user", "flags": "{}"}}


class MockHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        response = {}
        if self.path.endswith("/graphql"):
            request = json.loads(body)
            response["data"] = self.server.answer_query(request["query"], request.get("variables"))
        elif self.path.endswith("/file_stream"):
            for name, chunk in json.loads(body).get("files", {}).items():
                self.server.lines[name].update(enumerate(chunk["content"], chunk["offset"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())

    def log_message(self, *_):
        """Suppress the access log."""


@pytest.fixture
def server(tmp_path, monkeypatch):
    with MockServer() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path / "wandb_config"))
        monkeypatch.setenv("WANDB_CACHE_DIR", str(tmp_path / "wandb_cache"))
        yield server
        server.shutdown()


def test_syncing_resumed_offline_run_appends_history(server, tmp_path, capsys):
    for steps in ([1, 2, 3], [4, 5]):
        with open_loggers(
            tmp_path, {"logger": {"wandb": True}}, "train", 1 not in steps
        ) as loggers:
            for step in steps:
                loggers[0].log_metrics({"train/loss": 1 / step}, step)
    assert not server.run
    command = capsys.readouterr().err.splitlines()[-1].removeprefix("To upload to W&B: ")
    subprocess.run([sys.executable, "-m", *shlex.split(command)], check=True, timeout=120)
    history = server.read_rows("history")
    assert [row["trainer/global_step"] for row in history] == [1, 2, 3, 4, 5]
    assert [row["_step"] for row in history] == [0, 1, 2, 3, 4]


def test_online_resume_takes_new_id_while_overwriting_log_is_unsynced(server, tmp_path):
    config = {"seed": 1, **{group: {"name": "a"} for group in ("task", "model", "data")}}
    settings = wandb.Settings(console="off")
    wandb.init(
        dir=tmp_path, id="r1", mode="offline", job_type="train", config=config, settings=settings
    ).finish()
    wandb.teardown()
    config["logger"] = {"wandb": True, "mode": "online"}
    with (
        pytest.warns(UserWarning, match="overwrite the history of id r1"),
        open_loggers(tmp_path, config, "train", resume=True) as (logger,),
    ):
        assert server.run["name"] == logger.experiment.id != "r1"


def test_job_of_example_sweep_uploads_objective(server, tiny_overrides, tmp_path, monkeypatch):
    sweep = yaml.safe_load((get_bundled_path("conf") / "wandb_sweep.yaml").read_text())
    parameters = {
        name: {"value": space.get("min") or space["values"][0]}
        for name, space in sweep["parameters"].items()
    }
    save_config_file_from_dict(tmp_path / "parameters.yaml", parameters)
    variables = {"SWEEP_ID": "s1", "RUN_ID": "r1", "ENTITY": "team", "PROJECT": "swept"}
    variables |= {"DIR": tmp_path, "SWEEP_PARAM_PATH": tmp_path / "parameters.yaml"}
    for suffix, value in variables.items():
        monkeypatch.setenv(f"WANDB_{suffix}", str(value))
    hydra_main.launch_training(
        [
            *(override for override in tiny_overrides if not override.startswith("logger")),
            *(argument for argument in sweep["command"] if not argument.startswith("$")),
            *create_sweep_command_args({"args": parameters})["args_no_hyphens"],
            "trainer.max_steps=2",
            f"hydra.run.dir={tmp_path / 'run'}",
        ]
    )
    assert (server.run["name"], server.run["sweep"], server.run["project"]) == ("r1", "s1", "swept")
    logged_config = json.loads(server.run["config"])
    assert logged_config["optimizer.lr"]["value"] == logged_config["optimizer"]["value"]["lr"]
    objective = sweep["metric"]["name"]
    summary = json.loads(server.lines["wandb-summary.json"].popitem()[1])
    assert summary[objective] == json.loads((tmp_path / "run/metrics.json").read_text())[objective]
