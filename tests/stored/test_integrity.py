"""A damaged model is rejected, and stored weights are always used with their original encoding."""

import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from gridfd.diagnosis.checkpoint import open_checkpoint
from gridfd.diagnosis.encodings import ENCODINGS
from gridfd.errors import InputError
from gridfd.run import compose_job
from gridfd.utils.fingerprint import compute_fingerprint
from tests.stored.encode import encode_inputs
from tests.stored.write import COMMANDS, JOBS, get_answers, run_gridfd

pytestmark = pytest.mark.usefixtures("stub_figures", "share_cache")
RELEASE = Path(__file__).with_name("fb947ec")


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_with_flipped_bit(content, bit_index):
    damaged = bytearray(content)
    damaged[bit_index // 8] ^= 1 << bit_index % 8
    Path("damaged.ckpt").write_bytes(damaged)
    return "damaged.ckpt"


@pytest.mark.parametrize(("sample", "command"), [("grid", "diagnose"), ("comms", "locate")])
def test_flipped_bit_in_weights_is_rejected_with_one_line_error(sample, command, capsys):
    path = RELEASE / sample / "model.ckpt"
    weights = max(torch.load(path, weights_only=True)["state_dict"].values(), key=torch.numel)
    content = path.read_bytes()
    model = write_with_flipped_bit(content, 8 * content.index(weights.numpy().tobytes()))
    assert run_gridfd(*COMMANDS[command], "--model", model) == (1, "")
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("gridfd: damaged.ckpt: it is damaged: a checksum does not match")
    with pytest.raises(InputError, match="checksum"):
        compose_job(f"checkpoint={model}")


def test_flipped_bit_anywhere_is_rejected_or_has_no_effect():
    path = RELEASE / "dqn" / "model.ckpt"
    content, expected = path.read_bytes(), open_checkpoint(path, compute_fingerprint)
    # Every bit of the central directory's entry for one tensor, and a sample of the others.
    tensor_name = next(name for name in zipfile.ZipFile(path).namelist() if "/data/" in name)
    name_start = 8 * content.rindex(tensor_name.encode() + b"PK")
    bit_indices = [
        *range(name_start - 8 * 46, name_start),
        *random.Random(0).sample(range(8 * len(content)), 300),
    ]
    rejected_count = 0
    for bit_index in bit_indices:
        try:
            assert (
                open_checkpoint(write_with_flipped_bit(content, bit_index), compute_fingerprint) == expected
            )
        except InputError:
            rejected_count += 1
    assert rejected_count > 200


@pytest.mark.parametrize("name", ENCODINGS)
def test_encoding_output_matches_stored_reference(name):
    encoding = ENCODINGS[name]
    expected = np.load(Path(__file__).with_name(f"encodings-v{encoding.version}.npz"))
    for side, actual in encode_inputs(encoding).items():
        np.testing.assert_allclose(actual, expected[f"{name}/{side}"], atol=2e-3)


def change_default_window(monkeypatch, name):
    monkeypatch.setitem(ENCODINGS, name, ENCODINGS[name].model_copy(update={"alarm_window_s": 2.0}))


@pytest.mark.parametrize(("sample", "name"), [("alarm-image", "image"), ("comms", "physical")])
def test_model_keeps_stored_alarm_window_when_default_changes(monkeypatch, sample, name):
    with monkeypatch.context() as patch:
        change_default_window(patch, name)
        directory, metrics = compose_job(*JOBS[sample].split()).run()
    assert open_checkpoint(directory / "model.ckpt", dict)["encoding"] == {
        "name": name,
        "version": 1,
        "alarm_window_s": 2,
    }
    assert compose_job(f"checkpoint={directory}").run().metrics == pytest.approx(metrics)


def write_with_encoding(sample, **settings):
    checkpoint = torch.load(RELEASE / sample / "model.ckpt", weights_only=True)
    encoding = {"name": "physical", "version": 1, "alarm_window_s": 90.0} | settings
    torch.save(checkpoint | {"encoding": encoding}, "model.ckpt")
    return "model.ckpt"


def test_locate_uses_stored_alarm_window(monkeypatch):
    expected = get_answers(RELEASE / "comms/model.ckpt", "locate")
    change_default_window(monkeypatch, "physical")
    assert get_answers(RELEASE / "comms/model.ckpt", "locate") == expected
    assert get_answers(write_with_encoding("comms", alarm_window_s=2.0), "locate") not in (expected, None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"version": 2}, "version 2 of the physical encoding"), ({"novelty": 1}, "a newer gridfd")],
)
def test_unknown_encoding_is_rejected(settings, message, capsys):
    model = write_with_encoding("grid", **settings)
    assert get_answers(model, "diagnose") is None
    assert message in capsys.readouterr().err
    with pytest.raises(InputError, match=message):
        compose_job(f"checkpoint={model}").run()


def test_scoring_with_another_encoding_is_rejected():
    with pytest.raises(InputError, match=r"needs dataset\.encoding=physical, not detailed"):
        compose_job(f"checkpoint={RELEASE / 'boosting'}", "dataset.encoding=detailed").run()
