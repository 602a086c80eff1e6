"""A directory of auxiliary images, from which each image retrieves the most similar one.

Retrieval needs no naming convention, so it also serves images that the model has never seen. The
pixels are buffers: they are saved with the weights, and the directory is read only for training.
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscli.errors import UsageError
from fscli.images.augment import to_float
from fscli.images.decode import open_image
from fscli.images.preprocess import Preprocessing
from fscli.sources.directory_scan import list_image_files
from fscli.store.artifacts import compute_fingerprint, hash_file

THUMBNAIL_SIZE = 8
MAX_BYTES = 2**30


def scan_directory(directory: str) -> tuple[list[Path], str]:
    """The image files at any depth, and a digest of their content."""
    path = Path(directory).expanduser()
    files = list_image_files(path) if path.is_dir() else []
    if not files:
        raise UsageError(f"auxiliary_directory={directory} must be a directory with images.")
    return files, compute_fingerprint([hash_file(file) for file in files])


def compute_thumbnails(images: Tensor) -> Tensor:
    """[B, 3, H, W] to centered unit vectors, which brightness and contrast do not change."""
    thumbnails = F.adaptive_avg_pool2d(images, THUMBNAIL_SIZE).flatten(1)
    return F.normalize(thumbnails - thumbnails.mean(dim=1, keepdim=True), dim=1)


class AuxiliaryImages(nn.Module):
    pixels: Tensor
    thumbnails: Tensor

    def __init__(self, count: int, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.preprocessing, image_bytes = preprocessing, 3 * preprocessing.size**2
        if count * image_bytes > MAX_BYTES:
            raise UsageError(
                f"auxiliary_directory has {count:,} images; at {preprocessing.size} px the limit "
                f"is {MAX_BYTES // image_bytes:,}."
            )
        self.register_buffer("pixels", torch.zeros(count, image_bytes, dtype=torch.uint8))
        self.register_buffer("thumbnails", torch.zeros(count, 3 * THUMBNAIL_SIZE**2))

    def read_files(self, files: list[Path]) -> None:
        for index, file in enumerate(files):
            pixels = torch.tensor(self.preprocessing.fit(open_image(file, self.preprocessing.size)))
            self.pixels[index] = pixels.flatten()
            self.thumbnails[index] = compute_thumbnails(to_float(pixels[None]))[0]

    def forward(self, images: Tensor) -> Tensor:
        """The most similar auxiliary image or mirror image for each of `images` [B, 3, H, W]."""
        both = torch.stack([compute_thumbnails(images), compute_thumbnails(images.flip(-1))], dim=1)
        best, count = (both @ self.thumbnails.T).flatten(1).argmax(dim=1), len(self.pixels)
        pixels = self.pixels.index_select(0, best % count)
        nearest = to_float(pixels.view(-1, *images.shape[2:], 3))
        return torch.where(best[:, None, None, None] < count, nearest, nearest.flip(-1))
