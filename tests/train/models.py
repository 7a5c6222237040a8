import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode


def mlp(seed=0, middle=nn.Tanh):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 8), middle(), nn.Linear(8, 1))


def batch(size, seed=0, device="cpu"):
    x = torch.randn(size, 4, generator=torch.Generator().manual_seed(seed))
    return x.to(device), x.sum(1, keepdim=True).sin().to(device)


def loss_of(model, x, y):
    return nn.functional.mse_loss(model(x).to(y.dtype), y)


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors]).cpu()


def weights(model):
    return flat(model.parameters())


def sgd(model, lr=1.0):
    return torch.optim.SGD(model.parameters(), lr=lr)


def after_full_batch(x, y):
    """The weights of `mlp()` after one plain SGD step on everything."""
    model = mlp().to(x.dtype)
    loss_of(model, x, y).backward()
    return weights(model) - flat(p.grad for p in model.parameters())


class Operators(TorchDispatchMode):
    """The names of the operators that ran."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.append(func.overloadpacket.__name__)
        return func(*args, **(kwargs or {}))
