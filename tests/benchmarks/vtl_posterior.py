"""What VTL's posteriors learned, on validation classes.

Usage: python -m tests.benchmarks.vtl_posterior FEATURES [AUGMENTED...]
"""

import sys

import torch
import torch.nn.functional as F

from fscli.features.format import FeatureSet, compute_label_means
from fscli.features.generated import GeneratedFeatures
from fscli.images.augment import to_float
from fscli.images.store import ImageStore
from fscli.methods.vtl import count_active_dimensions
from fscli.models.loading import open_model
from fscli.runtime.devices import Runtime
from fscli.store.artifacts import Artifact


def measure_autoencoder(features):
    model = open_model(features.input("model"), Runtime.choose("cpu", "fp32")).extractor
    store = ImageStore(features.input("data"))
    batches = torch.from_numpy(store.pixels[store.splits["val"].rows]).split(32)
    x = torch.cat([model.backbone.maps(to_float(pixels)) for pixels in batches])
    z_i, (mean, logvar) = model.backbone.embed(x), model.compute_posterior(x)
    sigma, epsilon = (logvar / 2).exp(), torch.randn_like(mean)
    return {
        "active_dimensions": count_active_dimensions(mean),
        "abs_mu": mean.abs().mean(),
        "sigma": sigma.mean(),
        "error_with_posterior": F.mse_loss(model.reconstruct(z_i + mean + sigma * epsilon), x),
        "error_with_prior": F.mse_loss(model.reconstruct(z_i + epsilon), x),
    }


def measure_samples(augmented):
    split, generated = (
        FeatureSet(augmented.input("features")).splits["val"],
        GeneratedFeatures(augmented),
    )
    real, labels = split.features, torch.from_numpy(split.labels)
    sample = generated.make_sampler("val", generated.generation.per_image, real.device)
    offsets = sample(torch.arange(len(real))) - real[:, None]
    to_class_mean = compute_label_means(real, labels)[labels] - real
    generated_variance, real_variance = offsets.var(dim=1).mean(dim=0), to_class_mean.var(dim=0)
    return {
        "spread_ratio": (generated_variance.sum() / real_variance.sum()).sqrt(),
        "spread_correlation": torch.stack([generated_variance, real_variance]).corrcoef()[0, 1],
        "cosine_to_class_mean": F.cosine_similarity(offsets.mean(dim=1), to_class_mean).mean(),
    }


@torch.no_grad()
def print_measurements(paths):
    torch.manual_seed(0)
    for index, path in enumerate(paths):
        values = (measure_samples if index else measure_autoencoder)(Artifact.open(path))
        print(path, *(f"  {name}: {float(value):.4g}" for name, value in values.items()), sep="\n")


if __name__ == "__main__":
    print_measurements(sys.argv[1:])
