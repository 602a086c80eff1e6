"""Generated images, written in each layout that `prepare-data` reads."""

import json
import pickle
import shutil
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from fscli.images.store import ImageStore

CLASS_SPLITS = {"ant": "base", "bee": "base", "cat": "val", "dog": "novel", "émeu": "novel"}
SPLIT_DIRECTORY_NAMES = {"base": "train", "val": "val", "novel": "test"}


def make_pixels(label, number, size=16):
    """Noise that is particular to one image."""
    rng = np.random.default_rng([zlib.crc32(label.encode()), number])
    return rng.integers(0, 256, (size, size, 3), np.uint8)


def save_png(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, "PNG", compress_level=0)
    return path


def read_rows(data):
    """{image id: (split, class, pixels)}, in the order of the rows."""
    store = ImageStore(data)
    return {
        image: (name, split.class_names[label], pixels)
        for name, split in store.splits.items()
        for image, label, pixels in zip(
            split.image_ids, split.labels, store.pixels[split.rows], strict=True
        )
    }


def read_class_splits(data):
    return {label: split for split, label, _ in read_rows(data).values()}


def list_images(classes=CLASS_SPLITS, image_count=3):
    """Class, file name and pixels of each image."""
    return [(c, f"{c[:3]}{n}.png", make_pixels(c, n)) for c in classes for n in range(image_count)]


def write_class_directories(root, classes=CLASS_SPLITS, image_count=3):
    for label, name, pixels in list_images(classes, image_count):
        save_png(root / label / name, pixels)
    return root


def write_class_lists(root, splits=CLASS_SPLITS):
    root.mkdir(parents=True, exist_ok=True)
    for split in SPLIT_DIRECTORY_NAMES:
        names = "".join(f"{name}\r\n" for name in splits if splits[name] == split)
        (root / f"{split}.txt").write_text(names, encoding="utf-8-sig")
    return root


def write_split_directories(root):
    for label, name, pixels in list_images():
        save_png(root / f"meta-{SPLIT_DIRECTORY_NAMES[CLASS_SPLITS[label]]}" / label / name, pixels)
    return root


def write_flat_images(root):
    for _, name, pixels in list_images():
        save_png(root / "images" / name, pixels)
    return root


def write_label_table(root):
    rows = [f"images/{name},{label},{CLASS_SPLITS[label]}\n" for label, name, _ in list_images()]
    path = write_flat_images(root) / "labels.csv"
    path.write_text("path,label,split\n" + "".join(reversed(rows)), encoding="utf-8")
    return path


def write_ravi_tables(root):
    for split, stem in SPLIT_DIRECTORY_NAMES.items():
        rows = [
            f"{name},{label}\r\n"
            for label, name, _ in list_images()
            if CLASS_SPLITS[label] == split
        ]
        (write_flat_images(root) / f"{stem}.csv").write_bytes(
            f"filename,label\r\n{''.join(rows)}".encode()
        )
    return root


def write_closer_look(root):
    """With the paths of the machine that wrote the lists."""
    write_class_directories(root / "set" / "images")
    for split in SPLIT_DIRECTORY_NAMES:
        chosen = [(label, name) for label, name, _ in list_images() if CLASS_SPLITS[label] == split]
        content = {
            "label_names": list(CLASS_SPLITS),
            "image_names": [f"/home/other/lists/set/images/{c}/{name}" for c, name in chosen],
            "image_labels": [list(CLASS_SPLITS).index(label) for label, _ in chosen],
        }
        (root / f"{split}.json").write_text(json.dumps(content))
    return root


def write_cub(root, classes=CLASS_SPLITS, image_count=3, first_id=1, hierarchy=False):
    """CUB's layout or, with a hierarchy, NABirds'. Each box is 8 x 8 at (2, 4)."""
    ids = {label: number for number, label in enumerate(classes, first_id)}
    listed = list(enumerate(list_images(classes, image_count), 1))
    write_class_directories(root / "images", classes, image_count)
    files = {
        "classes.txt": [f"{number} {label}" for label, number in ids.items()],
        "images.txt": [f"{n} {label}/{name}" for n, (label, name, _) in listed],
        "image_class_labels.txt": [f"{n} {ids[label]}" for n, (label, *_) in listed],
        "bounding_boxes.txt": [f"{n} 2.0 4.0 8.0 8.0" for n, _ in listed],
    }
    for name, lines in (files | ({"hierarchy.txt": ["1 0"]} if hierarchy else {})).items():
        (root / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return root


def write_pickle(path, content, protocol=2):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(content, protocol))


def write_cifar100(root, names):
    """One training and one test image of each class."""
    directory = root / "cifar-100-python"
    write_pickle(directory / "meta", {"fine_label_names": names})
    for number, part in enumerate(("train", "test")):
        rows = [make_pixels(name, number, 32).transpose(2, 0, 1).ravel() for name in names]
        write_pickle(
            directory / part, {b"data": np.stack(rows), b"fine_labels": list(range(len(names)))}
        )
    return root


def write_ren_pickles(root):
    for split, stem in (SPLIT_DIRECTORY_NAMES | {"val": "validation"}).items():
        chosen = [
            (label, pixels) for label, _, pixels in list_images() if CLASS_SPLITS[label] == split
        ]
        rows = {c: [i for i, (label, _) in enumerate(chosen) if label == c] for c, _ in chosen}
        content = {"image_data": np.stack([pixels for _, pixels in chosen]), "class_dict": rows}
        write_pickle(root / f"mini-imagenet-cache-{stem}.pkl", content, protocol=5)
    return root


def write_rfs_pickles(root):
    numbers = {label: number for number, label in enumerate(CLASS_SPLITS)}
    parts = {"train_phase_train": "base", "train_phase_test": "base", "val": "val", "test": "novel"}
    for part, split in parts.items():
        chosen = [
            (label, pixels) for label, _, pixels in list_images() if CLASS_SPLITS[label] == split
        ]
        content = {
            "data": np.stack([pixels for _, pixels in chosen]),
            "labels": [np.int64(numbers[label]) for label, _ in chosen],
            "catname2label": numbers,
        }
        write_pickle(root / f"miniImageNet_category_split_{part}.pickle", content, protocol=4)
    return root


def write_archive(directory, kind):
    """The directory as a `zip`, `tar` or `gztar` beside it."""
    return Path(shutil.make_archive(directory, kind, directory.parent, directory.name))


def write_omniglot_zips(root):
    """Two alphabets of two characters, one alphabet in each archive."""
    root.mkdir(parents=True)
    for part, alphabet in (("images_background", "Greek"), ("images_evaluation", "Keble")):
        write_class_directories(
            root / part, [f"{alphabet}/character0{n}" for n in (1, 2)], image_count=2
        )
        write_archive(root / part, "zip")
        shutil.rmtree(root / part)
    return root
