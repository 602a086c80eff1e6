"""A table as people and spreadsheets save it gives the clean result, or a clear error."""

import shutil

import pytest

import fscli
from fscli.errors import UsageError
from fscli.runtime.text_output import format_csv
from fscli.sources.label_tables import read_label_table
from tests import layouts


def reverse_columns(text):
    return "\n".join(",".join(reversed(line.split(","))) for line in text.splitlines())


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace(",", ";").replace("\n", "\r\n"),
        lambda text: text.replace(",", "\t").replace("\n", "\r"),
        lambda text: "My photos, 2024; final\n\n" + text.replace("\n", "\n,,\n"),
        lambda text: text.replace("path,label,split", '"File Name", CLASS ,Split'),
        lambda text: text.replace("base", "Train").replace("novel", " TEST").replace("/", "\\"),
        lambda text: text.replace("images/", ""),
        lambda text: text.replace("é", "e\u0301"),
        lambda text: text.replace(".png", ".PNG").replace("images/", "Images/"),
        lambda text: text.replace("\n", ",x\n", 1).replace("base\n", 'base,"two,\n""lines"""\n'),
        reverse_columns,
    ],
)
def test_variants_are_the_same_artifact(tmp_path, change):
    path = layouts.write_label_table(tmp_path / "set")
    clean = fscli.prepare_data(path, workdir=tmp_path / "runs")
    path.write_bytes(change(path.read_text(encoding="utf-8")).encode())
    assert fscli.prepare_data(path, workdir=tmp_path / "runs").path == clean.path


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"ant0.png,ant", "no header"),
        ("path,label\nant0.png,ant".encode("utf-16"), "not UTF-8"),
        (b"path,label", "lists no images"),
        (b"path,label\nant0.png,ant\n\nant1.png,", "Line 4 .* has no label"),
        (b"path,label\nant0.png,ant, red", "Line 2 .* more cells"),
        (b'path,label\nant0.png,"ant\nant1.png,ant', "stray quote"),
        (b"path,label\nant0.png,ant\nant0.png,bee", "repeats 'ant0.png' from line 2"),
        (b'path,label,note\nant0.png,ant,"dark\nant1.png,ant,', "Line 2 .* stray quote"),
        (b'path,label,note\nant0,ant,x\nant1,ant,"\nant2,ant,"', "Line 3 .* ditto mark"),
        (b'note,path,label\n",ant0.png,ant\n",ant1.png,ant', "Line 2 .* ditto mark"),
        (b'path,label\nant0.png,ant\nant1.png,""""', "Line 3 .* ditto mark"),
        (b"path,label\nant0.png,ant\nimages/ant0.png,bee", "repeats .* from line 2"),
        (b"path,class,species\nant0.png,bug,ant\nbee0.png,bug,bee", "'class' and 'species'"),
        (b"path,label\nant0.png,ant\nant1.png,Ant.", "Line 3 .* 'Ant.', and line 2 has 'ant'"),
        (b"path,label,Label\nant0.png,ant,ant", "two columns named"),
        (b"path,taxon\nant0.png,ant", r"(?s)headings are: path, taxon.*label_column"),
        (b"filename,ant,bee\nant0.png,1,0\nant1.png,1,1", "Line 3 .* exactly one"),
        (b"path,label,split\nant0.png,ant,holdout", "the split 'holdout'"),
        (b"path,label,split\nant0.png,ant,train\nant1.png,ant,test", r"'ant' \(base and novel\)"),
        (b"path,label\nnowhere.png,ant", "None of the images"),
        (b"path,label\nant0.png,ant\nnowhere.png,ant", "nowhere.png: no such file"),
    ],
)
def test_invalid_tables_name_their_cause(tmp_path, content, message):
    path = layouts.write_label_table(tmp_path / "set")
    path.write_bytes(content)
    with pytest.raises(UsageError, match=message):
        fscli.prepare_data(path, workdir=tmp_path / "runs")


@pytest.mark.parametrize(
    "content",
    [
        "id,breed\nant0,ant\nbee0,bee",
        "annotation_id,choice,id,image\n1,ant,1,/data/upload/3/ant0.png\n"
        "2,bee,2,/data/local-files/?d=images%2Fbee0.png",
        "filename, Unlabeled, ant, bee\nant0.png, 0, 1, 0\nbee0.png, 0, 0, 1\ncat0.png, 1, 0, 0",
        "filename,ant,bee,note\nant0.png,1.0,0.0,dark\nbee0.png,0.0,1.0,",
        "path,species,label\nant0.png,Formica,ant\nbee0.png,Apis,bee",
    ],
    ids=["kaggle", "label-studio", "roboflow", "one-hot-with-notes", "equivalent-columns"],
)
def test_tables_of_other_tools(tmp_path, content):
    root = layouts.write_flat_images(tmp_path / "set")
    (root / "export.csv").write_text(content)
    expected = [(root / "images" / f"{label}0.png", label) for label in ("ant", "bee")]
    assert read_label_table(root / "export.csv") == expected


def test_the_output_of_predict_is_a_label_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image = layouts.save_png(tmp_path / "-new" / "a.png", layouts.make_pixels("a", 0))
    (table := tmp_path / "out" / "predictions.csv").parent.mkdir()
    table.write_text(format_csv([("path", "label", "confidence"), ("-new/a.png", "+ve", 0.9)]))
    assert read_label_table(table) == [(image, "+ve")]


def test_an_id_that_matches_two_files_is_refused(tmp_path):
    root = layouts.write_flat_images(tmp_path / "set")
    shutil.copy(root / "images" / "ant0.png", root / "images" / "ant0.jpg")
    (root / "labels.csv").write_text("id,breed\nant0,ant")
    with pytest.raises(UsageError, match=r"'ant0' .* matches several files"):
        read_label_table(root / "labels.csv")


def test_settings_name_the_columns(tmp_path, prepare):
    path = layouts.write_flat_images(tmp_path / "set") / "table.csv"
    path.write_text("Scan,class,Taxon\nant0.png,bug,ant\nbee0.png,bug,bee")
    data = prepare(path, path_column="scan", label_column="taxon")
    assert list(layouts.read_rows(data)) == ["ant/ant0.png", "bee/bee0.png"]


@pytest.mark.parametrize("name", ["labels.csv", "train.csv"])
def test_a_kaggle_directory_uses_its_table_and_not_its_unlabeled_images(tmp_path, prepare, name):
    root = tmp_path / "set"
    (layouts.write_flat_images(root) / "images").rename(root / "train")
    layouts.save_png(root / "test" / "ant0.png", layouts.make_pixels("other", 0))
    (root / name).write_text("id,breed\nant0,ant\nant1,ant\nbee0,bee\nbee1,bee")
    (root / "sample_submission.csv").write_text("id,ant,bee\nant0,1,0")
    if name == "train.csv":
        (root / "test.csv").write_text("id\nant0")
    data = prepare(root)
    assert (data.summary["split"], data.summary["images"]) == ("seeded", 4)
    assert (layouts.read_rows(data)["ant/ant0.png"][2] == layouts.make_pixels("ant", 0)).all()


def test_a_roboflow_export_is_labeled_by_its_tables(tmp_path, prepare):
    for number, split in enumerate(("train", "valid", "test")):
        for label in ("ant", "bee"):
            layouts.save_png(
                tmp_path / "set" / split / f"{label}{number}.png",
                layouts.make_pixels(label, number),
            )
        table = f"filename, ant, bee\nant{number}.png, 1, 0\nbee{number}.png, 0, 1\n"
        (tmp_path / "set" / split / "_classes.csv").write_text(table)
    with pytest.raises(UsageError, match=r"(?s)'ant' \(base and val and novel\).*by-image"):
        prepare(tmp_path / "set")
    rows = layouts.read_rows(prepare(tmp_path / "set", split="by-image"))
    assert [rows[f"bee/bee{n}.png"][:2] for n in range(3)] == [
        (split, "bee") for split in ("base", "val", "novel")
    ]
