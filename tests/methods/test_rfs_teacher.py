"""Which teachers `rfs` accepts."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import fscli
from fscli.errors import UsageError
from tests.conftest import write_classes
from tests.small_methods import build


def build_with_classes(name, class_names, **settings):
    method = build(name, **settings)
    method.class_names, method.seen_classes = list(class_names), sorted(class_names)
    return method.eval()


@pytest.mark.parametrize(
    ("name", "class_names", "message"),
    [
        ("baseline", "abcx", 'other classes: it lacks "d"'),
        ("baseline", "abdc", "another order"),
        ("protonet", "abcd", "no classifier"),
    ],
)
def test_an_unsuitable_teacher_is_refused(name, class_names, message):
    with pytest.raises(UsageError, match=message):
        build_with_classes("rfs", "abcd").start_from(build_with_classes(name, class_names))


def test_a_teacher_without_class_names_is_judged_by_its_seen_classes():
    teacher = build_with_classes("baseline", "abcd")
    teacher.class_names = None
    build_with_classes("rfs", "abcd").start_from(teacher)
    with pytest.raises(UsageError, match='lacks "x"'):
        build_with_classes("rfs", "abcx").start_from(teacher)


def test_a_teacher_of_another_image_size_gets_resized_images():
    student = build_with_classes("rfs", "abcd", size=32, head="flatten")
    teacher = build_with_classes("baseline", "abcd", size=16, head="flatten")
    student.start_from(teacher)
    images = torch.rand(2, 3, 32, 32)
    resized = F.interpolate(images, 16, mode="bilinear", antialias=True)
    assert_close(student.teacher(images), teacher.classifier(teacher.backbone(resized)))


@pytest.mark.parametrize("warm_start", [False, True])
def test_only_a_warm_start_copies_the_teacher(warm_start):
    student = build_with_classes("rfs", "abcd", warm_start=warm_start)
    teacher = build_with_classes("baseline", "abcd")
    for parameter in teacher.parameters():
        parameter.data += 1
    student.start_from(teacher)
    pairs = zip(student.parameters(), teacher.parameters(), strict=True)
    assert {torch.equal(ours, theirs) for ours, theirs in pairs} == {warm_start}


def test_pretrain_refuses_a_teacher_of_equally_many_other_classes(model, tmp_path):
    other = fscli.prepare_data(write_classes(tmp_path / "other", seed=1))
    with pytest.raises(UsageError, match="trained on other classes"):
        fscli.pretrain(other, method="rfs", init=model, epochs=1, device="cpu")
