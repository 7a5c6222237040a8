import os
import tempfile

import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("cuda")
torch.manual_seed(0)
gauges = torch.rand(768, 5, device=device)
flow = gauges[:, :1] ** 1.5 * (1 + gauges[:, 1:2]) + 0.02 * torch.randn(768, 1, device=device)


class Trainer:
    def __init__(self, path):
        torch.manual_seed(4)
        self.path, self.next_epoch = path, 0
        self.model = nn.Sequential(nn.Linear(5, 48), nn.Tanh(), nn.Linear(48, 1)).to(device)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=1e-2)
        self.scheduler = torch.optim.lr_scheduler.MultiStepLR(self.optimizer, [4, 7], gamma=0.2)
        self.parts = {"model": self.model, "optimizer": self.optimizer, "scheduler": self.scheduler}
        if os.path.exists(path):
            state = torch.load(path, map_location=device, weights_only=False)
            for name, part in self.parts.items():
                part.load_state_dict(state[name])
            self.next_epoch = state["epoch"] + 1

    def train_epoch(self, epoch):
        self.model.train()
        order = torch.randperm(640, generator=torch.Generator().manual_seed(100 + epoch))
        for rows in order.to(device).split(64):
            loss = F.mse_loss(self.model(gauges[rows]), flow[rows])
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()

    @torch.no_grad()
    def validate(self, epoch):
        self.model.eval()
        error = F.mse_loss(self.model(gauges[640:]), flow[640:]).item()
        print(f"epoch {epoch} lr {self.optimizer.param_groups[0]['lr']:.5f} val mse {error:.5f}")

    def checkpoint(self, epoch):
        state = {name: part.state_dict() for name, part in self.parts.items()}
        torch.save({"epoch": epoch, **state}, self.path)

    def fit(self, max_epochs):
        for epoch in range(self.next_epoch, max_epochs):
            self.train_epoch(epoch)
            self.validate(epoch)
            self.scheduler.step()
            self.checkpoint(epoch)


with tempfile.TemporaryDirectory() as folder:
    last = os.path.join(folder, "last.ckpt")
    Trainer(last).fit(max_epochs=3)
    Trainer(last).fit(max_epochs=9)
