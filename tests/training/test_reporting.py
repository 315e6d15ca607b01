import json
import re
import struct

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from speechlab.cli.launch import hydra_main


def read_wandb_records(run_directory):
    """Parse an offline run, which is a LevelDB log of protocol buffers."""
    (path,) = run_directory.glob("wandb/offline-run-*/*.wandb")
    data, offset, pending, records = path.read_bytes(), 7, b"", []
    while offset + 7 <= len(data):
        if (block_remainder := 32768 - offset % 32768) < 7:
            offset += block_remainder
            continue
        _, size, record_type = struct.unpack_from("<IHB", data, offset)
        pending += data[offset + 7 : offset + 7 + size]
        offset += 7 + size
        if record_type in (1, 4):  # FULL or LAST fragment
            records.append(Record.FromString(pending))
            pending = b""
    return records


def read_wandb_run(run_directory):
    return next(
        record.run for record in read_wandb_records(run_directory) if record.HasField("run")
    )


def test_wandb_run_contains_config_curves_metrics_and_media(trained_asr_run):
    items = [item for record in read_wandb_records(trained_asr_run) for item in record.history.item]
    logged = [(item.key or item.nested_key[0], item.value_json) for item in items]
    scores = json.loads((trained_asr_run / "metrics.json").read_text())
    assert float(dict(logged)["test/cer"]) == pytest.approx(scores["test/cer"])
    assert [key for key, _ in logged].count("val/cer") == 10
    assert [key for key, _ in logged].count("train/loss") > 10
    assert {"model", "data", "seed"} <= {
        item.key for item in read_wandb_run(trained_asr_run).config.update
    }
    media = {path.suffix for path in trained_asr_run.glob("wandb/offline-run-*/files/media/**/*.*")}
    assert media == {".json", ".png", ".wav"}


def test_report_is_self_contained_and_sorts_examples_by_error_rate(trained_asr_run):
    page = (trained_asr_run / "report.html").read_text(encoding="utf-8")
    assert set(re.findall(r'(?:src|href)="([^#;"][^;"]*)', page)) == {
        "data:image/png",
        "data:audio/mpeg",
    }
    assert "synthetic" in page
    assert "0 of the 4 test speakers also occur in training" in page
    examples = page.split("Examples, worst first")[1].split("</table>")[0]
    rates = [float(rate) for rate in re.findall(r">([\d.]+)%<", examples)]
    assert len(rates) > 15
    assert rates == sorted(rates, reverse=True)


def test_report_escapes_html_and_highlights_substitutions(
    trained_asr_run, demo_utterances, tmp_path
):
    manifest = f"id,audio,text,split\n<script>x</script>,{demo_utterances[0].audio},"
    manifest += "医生天天想等鑫吗,test\n"
    (tmp_path / "m.csv").write_text(manifest, encoding="utf-8")
    data = ["data=manifest", f"data.root={tmp_path / 'm.csv'}", "logger.mode=disabled"]
    hydra_main.launch_evaluation(
        [f"ckpt={trained_asr_run}", *data, f"hydra.run.dir={tmp_path / 'e'}"]
    )
    page = (tmp_path / "e" / "report.html").read_text(encoding="utf-8")
    assert "<script>" not in page
    assert re.findall(r'<mark class="substituted"[^>]*>(.)<', page) == ["鑫", "人"]


def test_sweep_logs_one_wandb_run_per_job_and_prints_table(tiny_overrides, tmp_path, capsys):
    sweep_directory = tmp_path / "扫描 (1),a"
    overrides = [
        *tiny_overrides,
        "trainer.max_steps=3",
        "logger.mode=offline",
        f"hydra.sweep.dir={sweep_directory}",
    ]
    with pytest.raises(SystemExit) as exit_info:
        hydra_main.launch_training([*overrides, "-m", "model.kernel_size=3,4,5"])
    assert exit_info.value.code == 1
    first_run, last_run = (
        read_wandb_run(sweep_directory / "0"),
        read_wandb_run(sweep_directory / "2"),
    )
    assert first_run.run_id != last_run.run_id
    assert first_run.run_group == last_run.run_group == sweep_directory.name

    out, err = capsys.readouterr()
    assert "kernel_size must be odd" in err
    assert err.count("wandb sync") == 2
    table = [line.split() for line in out.splitlines()[-7:-3]]
    assert table[0][:4] == ["job", "model.kernel_size", "val/cer", "test/cer"]
    assert table[2] == ["1", "4", "failed"]
    scores = {
        job: json.loads((sweep_directory / job / "metrics.json").read_text())["val/cer"]
        for job in "02"
    }
    assert [row[0] for row in table if row[-1] == "best"] == [min(scores, key=scores.get)]
    assert "data:image/png" in (sweep_directory / "report.html").read_text(encoding="utf-8")
