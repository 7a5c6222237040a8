import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

device = torch.device("cuda")
torch.manual_seed(0)


class Block(nn.Module):
    def __init__(self, width, adapter_rank=4):
        super().__init__()
        self.norm = nn.GroupNorm(4, width)
        self.conv = nn.Conv2d(width, width, 3, padding=1)
        self.lora_down = nn.Conv2d(width, adapter_rank, 3, padding=1, bias=False)
        self.lora_up = nn.Conv2d(adapter_rank, width, 1, bias=False)
        nn.init.zeros_(self.lora_up.weight)

    def forward(self, x):
        h = F.silu(self.norm(x))
        return x + self.conv(h) + self.lora_up(self.lora_down(h))


class Denoiser(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.conv_in = nn.Conv2d(3, width, 3, padding=1)
        self.blocks = nn.ModuleList(Block(width) for _ in range(2))
        self.conv_out = nn.Conv2d(width, 3, 1)

    def forward(self, x):
        h = self.conv_in(x)
        for block in self.blocks:
            h = checkpoint(block, h, use_reentrant=False)
        return self.conv_out(h)


model = Denoiser().to(device)
for name, parameter in model.named_parameters():
    parameter.requires_grad_("lora_" in name or name.startswith("conv_out"))
trainable = [p for p in model.parameters() if p.requires_grad]
optimizer = torch.optim.AdamW(trainable, lr=5e-3)

for step in range(60):
    tiles = F.interpolate(torch.randn(16, 3, 2, 2, device=device), scale_factor=4)
    noise = torch.randn_like(tiles)
    loss = F.mse_loss(model(tiles + 0.7 * noise), noise)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(trainable, 1.0)
    optimizer.step()
    if step % 10 == 9:
        print(f"step {step} loss {loss.item():.4f}")
