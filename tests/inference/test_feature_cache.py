from pathlib import Path

import pytest

import fscli
from fscli.errors import FscliError
from fscli.inference import encoder, lazy_model
from tests.inference.inputs import COLORS, NEW_LABELS, list_labels, write_images
from tests.timm_models import write_timm

pytestmark = pytest.mark.usefixtures("images")


def test_the_cache_is_keyed_by_content(predict, decoded, workdir):
    first = list_labels(predict("new", "--format=json"))
    assert len(decoded) == 15
    Path("support/red/0.png").rename("support/red/renamed.png")
    Path("new/red/1.png").rename("new/red/renamed.png")
    assert list_labels(predict("new", "--format=json")) == first
    write_images("new/green", COLORS["green"], 1, seed=7)
    second = predict("new").out
    assert decoded[15:] == [Path("new/green/0.png")]
    for entry in workdir.glob("cache/*/*/*"):
        entry.write_bytes(entry.read_bytes()[:-9])
    assert predict("new").out == second
    assert len(decoded) == 31


def test_the_cache_is_specific_to_the_weights_the_views_and_the_precision(tiny, decoded):
    other = write_timm(Path("other"), seed=1)
    changes = {"model": other, "flip": True, "crops": "five", "size": 16, "precision": "fp32"}
    for change in ({}, *({name: value} for name, value in changes.items())):
        decoded.clear()
        fscli.predict(support="support", **{"model": tiny} | change)
        assert len(decoded) == 9


def test_new_weights_under_a_hub_name_are_never_mixed_with_cached_features(tiny, monkeypatch):
    directories, open_model = [tiny], lazy_model.open_model
    monkeypatch.setattr(lazy_model, "open_model", lambda _, r, s: open_model(directories[-1], r))
    fscli.predict(support="support")
    directories.append(write_timm(Path("other"), seed=1))
    with pytest.raises(FscliError, match="have changed"):
        fscli.predict("new", support="support")
    expected = fscli.predict("new", support="support", model="other", workdir="fresh")
    assert fscli.predict("new", support="support") == expected


def test_answers_stream_and_an_interrupted_run_resumes(predict, tiny, decoded, monkeypatch):
    monkeypatch.setattr(encoder, "CPU_CHUNK_SIZE", 4)

    def interrupt(answers):
        assert (len(answers), len(decoded)) == (4, 9 + 4)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fscli.predict("new", support="support", model=tiny, on_answers=interrupt, device="cpu")
    lines = predict("new", "--device=cpu").out.splitlines()
    assert [line.split()[1] for line in lines] == ["label", *NEW_LABELS]
    assert len(decoded) == 15


def test_one_error_names_every_unreadable_file_and_no_work_is_lost(predict, decoded, monkeypatch):
    monkeypatch.setattr(encoder, "CPU_CHUNK_SIZE", 4)
    Path("new/blue/text.png").write_text("not an image")
    Path("new/red/empty.jpg").touch()
    outcome = predict("new", "--device=cpu", code=2)
    assert outcome.out == ""
    assert all(word in outcome.err for word in ("empty.jpg", "text.png", "--skip-unreadable"))
    outcome = predict("new", "--device=cpu", "--skip-unreadable", "--format=json")
    assert list_labels(outcome) == NEW_LABELS
    assert outcome.err.count("text.png") == 1
    assert decoded.count(Path("new/blue/0.png")) == 1
    assert "None of the images" in predict("new/red/empty.jpg", "--skip-unreadable", code=2).err


def test_an_unreadable_support_image_is_named_or_skipped(predict):
    clean = predict("new").out
    for name in ("blue", "green"):
        Path("support", name, "empty.jpg").touch()
    assert predict("new", code=2).err.count("empty.jpg") == 2
    assert predict("new", "--skip-unreadable").out == clean
    Path("support/red/0.png").write_bytes(b"")
    assert "no readable photo: red" in predict("new", "--skip-unreadable", code=2).err
