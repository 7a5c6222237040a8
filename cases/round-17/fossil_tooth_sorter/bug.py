import os
import tempfile

import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("cuda")
torch.manual_seed(3)
shapes = torch.randn(1120, 24)
species = (shapes @ torch.randn(24, 4) + 4 * torch.randn(1120, 4)).argmax(1)
shapes, species = shapes.to(device), species.to(device)


class Runner:
    def __init__(self, work_dir):
        torch.manual_seed(0)
        self.work_dir = work_dir
        self.model = nn.Sequential(nn.Linear(24, 128), nn.ReLU(), nn.Linear(128, 4)).to(device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-2)
        self.epoch = 0
        self.best_accuracy = 0.0

    def save(self, name):
        state = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict(), "epoch": self.epoch}
        torch.save(state, os.path.join(self.work_dir, name))

    def resume(self):
        state = torch.load(os.path.join(self.work_dir, "latest.pt"), map_location=device)
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.epoch = state["epoch"]

    @torch.no_grad()
    def validate(self):
        self.model.eval()
        return (self.model(shapes[320:]).argmax(1) == species[320:]).float().mean().item()

    def fit(self, until):
        while self.epoch < until:
            self.model.train()
            order = torch.randperm(320, generator=torch.Generator().manual_seed(self.epoch))
            for rows in order.to(device).split(32):
                loss = F.cross_entropy(self.model(shapes[rows]), species[rows])
                self.optimizer.zero_grad()
                loss.backward()
                self.optimizer.step()
            self.epoch += 1
            accuracy = self.validate()
            if accuracy > self.best_accuracy:
                self.best_accuracy = accuracy
                self.save("best.pt")
            self.save("latest.pt")
            print(f"epoch {self.epoch} val accuracy {accuracy:.3f} best {self.best_accuracy:.3f}")


with tempfile.TemporaryDirectory() as work_dir:
    Runner(work_dir).fit(until=7)
    runner = Runner(work_dir)
    runner.resume()
    runner.fit(until=12)
