import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

import fscli
from fscli.inference.text_model import make_prompt
from tests.inference.inputs import COLORS, NEW_LABELS, list_labels

pytestmark = pytest.mark.usefixtures("images")


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    """A tiny SigLIP whose text head is solved so that each color's prompt matches that color."""
    import tokenizers
    import transformers

    directory = tmp_path_factory.mktemp("siglip")
    vocabulary = {word: index for index, word in enumerate(["?", "pad", *COLORS])}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="?"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="pad")
    tower = {"hidden_size": 16, "intermediate_size": 16}
    tower |= {"num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.SiglipConfig(
        text_config=tower | {"vocab_size": 5, "max_position_embeddings": 8},
        vision_config=tower | {"image_size": 16, "patch_size": 8},
    )
    torch.manual_seed(0)
    network = transformers.SiglipModel(config).eval().requires_grad_(False)
    pixels = (torch.tensor([*COLORS.values()]) / 127.5 - 1)[..., None, None].expand(3, 3, 16, 16)
    targets = network.vision_model(pixel_values=pixels).pooler_output
    tokens = tokenizer(list(map(make_prompt, COLORS)), padding="max_length", max_length=8)
    hidden = network.text_model(input_ids=torch.tensor(tokens["input_ids"])).last_hidden_state
    network.text_model.head.weight.copy_((hidden[:, -1].pinverse() @ targets).T)
    network.text_model.head.bias.zero_()
    network.logit_scale.fill_(4)
    for component in (network, tokenizer, transformers.SiglipImageProcessor()):
        component.save_pretrained(directory)
    return directory


def test_names_alone_label_images(cli, siglip):
    Path("classes.txt").write_text("blue\ngreen\n\nstop: This is a photo of RED.\n")
    options = f"--set=text_model={siglip}", "--prompts=classes.txt"
    outcome = cli("predict", "new", *options, "--format=json")
    assert list_labels(outcome) == ["blue", "blue", "green", "green", "stop", "stop"]
    assert outcome.records[0]["nearest"] is None
    (path,) = cli("fit", *options).paths
    assert cli("predict", "new", "--support", path, "--format=json").out == outcome.out
    assert "class in --prompts 'stop'" in cli("fit", "support", *options, code=2).err


def test_names_decide_where_the_examples_cannot(siglip, tiny):
    blind = shutil.copytree(tiny, Path("blind"))
    weights = safetensors.torch.load((blind / "model.safetensors").read_bytes())
    weights["patch_embed.proj.weight"] = torch.zeros_like(weights["patch_embed.proj.weight"])
    safetensors.torch.save_file(weights, blind / "model.safetensors")
    predictor = fscli.fit("support", model=blind, text_prior=True, text_model=siglip)
    assert predictor.text_weight > 0
    assert [answer.label for answer in predictor.predict("new")] == NEW_LABELS


def test_meaningless_names_cost_nothing(siglip, tiny):
    for index, name in enumerate(COLORS):
        Path("support", name).rename(f"support/class{index}")
    predictor = fscli.fit("support", model=tiny, text_prior=True, text_model=siglip)
    assert (predictor.text_weight, predictor.encoder.joint_model) == (0, None)
    assert predictor.predict("new") == fscli.fit("support", model=tiny).predict("new")


@pytest.mark.parametrize("name", ["017.Gray_Catbird", "n02085620-Gray Catbird", "Gray_Catbird"])
def test_a_prompt_has_only_the_words_of_a_name(name):
    assert make_prompt(name) == "this is a photo of Gray Catbird."
