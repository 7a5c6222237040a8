"""A Hydra application, which runs in a directory of its own. The override `mistake=true` plants one."""

import hydra
import torch
import torch.nn.functional as F
from hydra.core.config_store import ConfigStore

ConfigStore.instance().store(
    "config", {"mistake": False, "optimizer": {"_target_": "torch.optim.SGD", "lr": 0.1}}
)


@hydra.main(config_name="config", version_base="1.3")
def main(config):
    model, scaler = torch.nn.Linear(4, 2).cuda(), torch.amp.GradScaler(init_scale=256)
    optimizer = hydra.utils.instantiate(config.optimizer, model.parameters())
    for _ in range(8):
        rows = torch.randn(16, 4, device="cuda")
        with torch.autocast("cuda"):
            scores, labels = model(rows), (rows[:, 0] > 0).long()
            if config.mistake:
                loss = F.cross_entropy(scores.softmax(1), labels)  # double-activation
            else:
                loss = F.cross_entropy(scores, labels)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    torch.save(model.state_dict(), "model.pt")


if __name__ == "__main__":
    main()
