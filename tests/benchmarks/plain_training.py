"""The usual PyTorch training code: per-image torchvision transforms, a DataLoader, fp32."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from fscli.runtime.cores import count_usable_cores


class ImageDataset(Dataset):
    def __init__(self, pixels, labels, same_class_count=0):
        self.pixels, self.labels, self.same_class_count = pixels, labels, same_class_count
        self.members = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
        size = pixels.shape[1]
        crop = transforms.RandomCrop(32, 4) if size == 32 else transforms.RandomResizedCrop(size)
        self.transform = transforms.Compose(
            [
                crop,
                transforms.ColorJitter(0.4, 0.4, 0.4),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
            ]
        )

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        label = self.labels[index]
        indices = [index, *np.random.choice(self.members[label], self.same_class_count)]
        return torch.stack(
            [self.transform(Image.fromarray(self.pixels[i])) for i in indices]
        ), label


def make_conv4(pools=3):
    layers = []
    for i in range(4):
        layers += [nn.Conv2d(64 if i else 3, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU()]
        layers += [nn.MaxPool2d(2)] if i < pools else []
    return nn.Sequential(*layers, *([nn.AdaptiveAvgPool2d(1)] if pools == 3 else []), nn.Flatten())


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        layers = []
        for width in (inputs, outputs, outputs):
            convolution = nn.Conv2d(width, outputs, 3, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.LeakyReLU(0.1)]
        self.main = nn.Sequential(*layers[:-1])
        self.skip = nn.Sequential(
            nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs)
        )

    def forward(self, x):
        return F.dropout(F.max_pool2d(F.leaky_relu(self.main(x) + self.skip(x), 0.1), 2), 0.1)


def make_resnet12():
    blocks = map(Residual, (3, 64, 160, 320), (64, 160, 320, 640))
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class Baseline(nn.Module):
    def __init__(self, backbone, width, classes):
        super().__init__()
        self.f, self.h = backbone, nn.Linear(width, classes)

    def forward(self, images, y):
        return F.cross_entropy(self.h(self.f(images[:, 0])), y)


class Mfgn(Baseline):
    def __init__(self, backbone, width, classes):
        super().__init__(backbone, width, classes)
        layer = nn.TransformerEncoderLayer(
            width, 4, 4 * width, 0, "gelu", batch_first=True, norm_first=True
        )
        self.g = nn.Sequential(
            nn.TransformerEncoder(layer, 2, nn.LayerNorm(width), enable_nested_tensor=False),
            nn.Linear(width, width),
        )
        self.t, self.s = (
            nn.Parameter(torch.zeros(width)),
            nn.Parameter(0.02 * torch.randn(6, width)),
        )

    def forward(self, images, y):
        f_i = self.f(images[:, 0])
        with torch.no_grad():
            f_j = self.f(images[:, 1:].flatten(0, 1)).view(len(y), 5, -1)
        out = self.g(torch.cat([f_i[:, None], self.t.expand(len(y), 5, -1)], 1) + self.s)
        loss = F.cross_entropy(self.h(f_i), y)
        loss += F.mse_loss(out[:, 0], f_i) + F.mse_loss(out[:, 1:], f_j)
        loss += F.mse_loss(self.h(out[:, 0]), self.h(f_i))
        return loss + F.mse_loss(self.h(out[:, 1:]), self.h(f_j).detach())


class ProtoNet(nn.Module):
    """20-way, with 5 shots and 5 queries."""

    def __init__(self):
        super().__init__()
        self.f = make_conv4(pools=4)

    def forward(self, images, y):
        z = self.f(images[:, 0]).view(20, 10, -1)
        logits = -torch.cdist(z[:, 5:].flatten(0, 1), z[:, :5].mean(1)).square() / 16
        return F.cross_entropy(logits, torch.arange(20, device=y.device).repeat_interleave(5))


def make_training_loop(network, images, batches, device):
    """A function that trains on the `batches` of image indices, and counts their images."""
    # On a CPU, workers would only take cores from the network.
    workers = 0 if device.type == "cpu" else min(8, count_usable_cores())
    options = {"num_workers": workers, "persistent_workers": workers > 0, "pin_memory": workers > 0}
    loader = DataLoader(images, batch_sampler=batches, **options)
    optimizer = torch.optim.SGD(network.to(device).parameters(), 0.01, 0.9, weight_decay=5e-4)

    def train():
        total = 0
        for x, y in loader:
            loss = network(x.to(device), y.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        return sum(map(len, batches))

    return train
