"""A small transformer of more than 50 modules, in which faults can be planted."""

import torch
from torch import nn

WIDTH = 16


class HandNorm(nn.Module):
    def __init__(self, epsilon=1e-5):
        super().__init__()
        self.weight, self.epsilon = nn.Parameter(torch.ones(WIDTH)), epsilon

    def forward(self, x):
        return self.weight * x / ((x * x).mean(-1, keepdim=True) + self.epsilon).sqrt()


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.gain = 1.0

    def forward(self, x):
        scores = (self.query(x) * self.gain) @ (self.key(x) * self.gain).mT
        return self.out((scores / (4 * self.gain**2)).softmax(-1) @ self.value(x))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.attention = nn.LayerNorm(WIDTH), Attention()
        self.up, self.norm, self.act = nn.Linear(WIDTH, WIDTH), HandNorm(), nn.GELU()
        self.drop, self.down = nn.Dropout(0.1), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        x = x + self.attention(self.before(x))
        return x + self.down(self.drop(self.act(self.norm(self.up(x)))))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(6, WIDTH), nn.Linear(WIDTH, 3)
        self.blocks = nn.ModuleList(Block() for _ in range(4))

    def forward(self, x):
        x = self.embed(x)
        for block in self.blocks:
            x = block(x)
        return self.head(x.mean(1))


def healthy(seed=0):
    torch.manual_seed(seed)
    return Net()


def magnify(layer, factor):
    with torch.no_grad():
        for weight in layer.parameters():
            weight.mul_(factor)


def overflowing_norm(*blocks):
    """The squares overflow, and the norm's output is silently zero."""
    net = healthy()
    for index in blocks:
        magnify(net.blocks[index].up, 2000)
    return net


def overflowing_logits(*blocks):
    net = healthy()
    for index in blocks:
        net.blocks[index].attention.gain = 500.0
    return net


def tiny_epsilon(index):
    """Both the squares and the epsilon flush to zero."""
    net = healthy()
    magnify(net.blocks[index].up, 1e-4)
    net.blocks[index].norm.epsilon = 1e-12
    return net


def batches(count=4):
    generator = torch.Generator().manual_seed(1)
    inputs = [torch.randn(8, 5, 6, generator=generator) for _ in range(count)]
    return [(x, x.mean(1)[:, :3].argmax(1)) for x in inputs]


def cross_entropy(model, batch):
    return nn.functional.cross_entropy(model(batch[0]), batch[1])
