"""MetaIRNet's blend, and its two sources of auxiliary images."""

import shutil

import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import fscli
from fscli.errors import UsageError
from fscli.images.batches import Batch
from fscli.models.loading import open_model
from fscli.runtime.devices import Runtime
from tests.methods.plain_methods import score_protonet
from tests.small_methods import assert_same_loss_and_gradients, build, cross_entropy

NAME = "metairnet-fusion"


def fuse_plainly(method, image, auxiliary):
    encoders = (method.image_encoder, image), (method.auxiliary_encoder, auxiliary)
    codes = [encoder(method.backbone.normalize(x[None]))[0] for encoder, x in encoders]
    w = torch.kron(method.fusion(torch.cat(codes)).view(3, 3), torch.ones(6, 6))
    return w * image + (1 - w) * auxiliary


def write_images(directory, images):
    directory.mkdir(exist_ok=True)
    for index, image in enumerate(images):
        Image.fromarray((255 * image).round().byte().permute(1, 2, 0).numpy()).save(
            directory / f"{index}.png"
        )
    return directory


def test_the_blend_with_the_mirror_image_joins_the_support():
    method = build(NAME, 18, ways=2, shots=2, queries=3).eval()
    method.fusion.reset_parameters()
    images = torch.rand(1, 2, 5, 3, 18, 18) * torch.rand(1, 2, 5, 3, 1, 1)
    support = [
        method.backbone(torch.stack([*shots, *(fuse_plainly(method, x, x.flip(2)) for x in shots)]))
        for shots in images[0, :, :2]
    ]
    scores = score_protonet(method, support, method.backbone(images[0, :, 2:].flatten(0, 1)))
    encoded = method.encode(images.flatten(0, 2)).unflatten(0, (1, 2, 5))
    stored_scores = method.score(encoded[:, :, :2], encoded[:, :, 2:].flatten(1, 2))
    assert_close(stored_scores[0], scores, rtol=1e-2, atol=1e-6)
    loss = method(Batch(images, torch.zeros(1, 2, 5)))["loss"]
    assert_same_loss_and_gradients(method, loss, cross_entropy(scores, [0, 0, 0, 1, 1, 1]))


def test_each_image_retrieves_its_reconstruction_from_a_directory(tmp_path):
    torch.manual_seed(0)
    reconstructions = torch.randint(256, (6, 3, 16, 16)) / 255
    method = build(NAME, auxiliary_directory=write_images(tmp_path / "gan", reconstructions))
    method.load_training_inputs()
    expected = torch.stack([reconstructions[4], reconstructions[1].flip(2), reconstructions[0]])
    images = 0.7 * expected + 0.1 * torch.rand_like(expected)
    assert_close(method.get_auxiliary_images(images), expected)


def test_a_model_depends_on_the_content_of_the_directory_and_outlives_it(data, tmp_path):
    directory, models = tmp_path / "gan", []
    settings = {"epochs": 1, "validations": 0, "widths": "4,4,4,4", "device": "cpu"}
    for images in torch.randint(256, (2, 3, 3, 16, 16)) / 255:
        write_images(directory, images)
        models.append(fscli.pretrain(data, method=NAME, auxiliary_directory=directory, **settings))
    assert models[0].path != models[1].path
    shutil.rmtree(directory)
    method = open_model(models[1], Runtime.choose("cpu")).extractor
    assert_close(method.get_auxiliary_images(images), images)
    with pytest.raises(UsageError, match="must be a directory with images"):
        fscli.pretrain(data, method=NAME, auxiliary_directory=directory, **settings)
