import shutil

import pytest

from fscli.checks import machine
from tests.simulated_device import simulate_device


def test_a_healthy_machine_passes_and_keeps_no_file(cli, workdir):
    records = cli("doctor", "--json").records
    assert all(record["passed"] for record in records)
    assert {"versions", "cores", "workspace locks", "cpu, fp32: evaluate"} <= {
        r["name"] for r in records
    }
    assert not list(workdir.parent.iterdir())


def test_a_wrong_device_and_a_full_disk_are_named_with_their_cures(cli, monkeypatch):
    def extract_wrongly(trial, device, precision, extract=machine._DeviceTrial.extract):
        return extract(trial, device, precision) * (1 if device == "cpu" else 1.2)

    extract_wrongly.__name__ = "extract"
    usage = shutil.disk_usage(".")._replace(free=10**9)
    monkeypatch.setattr(machine._DeviceTrial, "extract", extract_wrongly)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    monkeypatch.setattr(machine, "_list_devices", lambda: ["mps"])
    with simulate_device(monkeypatch):
        records = cli("doctor", "--json", code=1).records
    failures = {record["name"]: record["detail"] for record in records if not record["passed"]}
    assert list(failures) == ["free space", "mps, fp32: extract"]
    assert "--workdir" in failures["free space"] and "--device" in failures["mps, fp32: extract"]


@pytest.mark.cuda
def test_a_gpu_agrees_with_the_cpu(cli):
    assert "cuda:0, fp32: train" in cli("doctor").out
