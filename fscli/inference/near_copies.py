"""Near-copies within a class, such as the frames of a burst. Each group counts as one image.

A perceptual hash misses frames that are shifted or in which the subject has moved. So two images
are near-copies if their thumbnails correlate and their features are far closer than is usual
within a class. The second test keeps apart images that are all aligned, as on a production line.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fscli.errors import format_truncated_list
from fscli.runtime.progress import log
from fscli.runtime.text_output import escape_control_characters

SIGNATURE_SIZE = 16
MIN_CORRELATION = 0.8
MAX_RELATIVE_DISTANCE = 0.25
"""Of the cosine distance between the two most different images of a class."""
BLOCK_SIZE = 1024


def compute_signatures(pixels: np.ndarray) -> Tensor:
    """Gray thumbnails [n, 256] of uint8 images [n, H, W, 3]."""
    gray = torch.from_numpy(pixels)[..., 1].float()  # Green is most of the luminance.
    return F.adaptive_avg_pool2d(gray, SIGNATURE_SIZE).flatten(1).round().byte()


def group_near_copies(
    features: Tensor, signatures: Tensor, digests: Sequence[str], labels: Tensor
) -> Tensor:
    """For each image, the index of the first image of its group. `features` have unit length."""
    thumbnails = _standardize_signatures(signatures)
    contents = _find_first_copies(digests)
    members = [torch.nonzero(labels == label)[:, 0] for label in labels.unique()]
    members = [rows for rows in members if len(rows) > 1]
    diameters = torch.tensor([_measure_diameter(features[rows]) for rows in members])
    groups = torch.arange(len(labels))
    for rows, diameter in zip(members, diameters, strict=True):
        limit = MAX_RELATIVE_DISTANCE * max(diameter, diameters.mean())
        for block in rows.split(BLOCK_SIZE):
            is_copy = 1 - features[block] @ features[rows].T < limit
            is_copy &= thumbnails[block] @ thumbnails[rows].T > MIN_CORRELATION
            is_copy |= contents[block, None] == contents[rows]
            for index in torch.nonzero(is_copy.sum(dim=1) > 1)[:, 0]:
                joined = groups[rows[is_copy[index]]].unique()
                groups[torch.isin(groups, joined)] = joined.min()
    return groups


def warn_of_near_copies(
    paths: Sequence[str], digests: Sequence[str], signatures: Tensor, labels: Tensor, groups: Tensor
) -> None:
    def format_pairs(is_listed: Tensor, partners: Tensor) -> str:
        rows = torch.nonzero(is_listed)[:, 0].tolist()
        pairs = [f"{paths[row]} = {paths[int(partners[row])]}" for row in rows]
        return escape_control_characters(format_truncated_list(pairs))

    first_rows = _find_first_copies(digests)
    if conflicts := format_pairs(labels != labels[first_rows], first_rows):
        log.warning(f"Identical files have different classes: {conflicts}")
    if copies := format_pairs(groups != torch.arange(len(groups)), groups):
        log.info(f"Near-copies count as one photo: {copies}")
    # If each class is a single burst, there is no larger distance to reveal that.
    thumbnails = _standardize_signatures(signatures)
    correlations = (thumbnails * thumbnails[torch.searchsorted(labels, labels)]).sum(dim=1)
    if len(groups.unique()) > len(labels.unique()) and (correlations > MIN_CORRELATION).all():
        log.warning(
            "The photos of each class show one scene. Leave-one-out accuracy, confidence and "
            "--unknown hold only for photos of the same scenes."
        )


def _find_first_copies(digests: Sequence[str]) -> Tensor:
    first_rows: dict[str, int] = {}
    return torch.tensor([first_rows.setdefault(d, row) for row, d in enumerate(digests)])


def _standardize_signatures(signatures: Tensor) -> Tensor:
    values = signatures.float()
    return F.normalize(values - values.mean(dim=1, keepdim=True), dim=1)


def _measure_diameter(features: Tensor) -> float:
    return max(float(1 - (block @ features.T).min()) for block in features.split(BLOCK_SIZE))
