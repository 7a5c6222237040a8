import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(15)
device = torch.device("cuda")
PHONES, TEXT_LEN, RATE, MELS, DIM = 30, 24, 2, 12, 32
voices = torch.randn(PHONES, MELS, device=device)


def positional_encoding(length, rate=1.0):
    positions = rate * torch.arange(length, device=device, dtype=torch.float32)
    exponent = torch.arange(0, DIM, 2, device=device) / DIM
    wavelength = 10.0**4**exponent
    angles = positions[:, None] / wavelength
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


class Aligner(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(PHONES, DIM)
        self.query, self.key = nn.Linear(DIM, DIM), nn.Linear(DIM, DIM, bias=False)
        self.out = nn.Linear(DIM, MELS)
        self.register_buffer("text_pe", positional_encoding(TEXT_LEN, RATE))
        self.register_buffer("frame_pe", positional_encoding(TEXT_LEN * RATE))

    def forward(self, phones):
        text = self.embed(phones)
        keys = self.key(0.1 * text + self.text_pe)
        scores = self.query(self.frame_pe) @ keys.transpose(1, 2) / DIM**0.5
        return self.out(scores.softmax(-1) @ text)


model = Aligner().to(device)
opt = torch.optim.Adam(model.parameters(), lr=1e-2)
for step in range(151):
    phones = torch.randint(PHONES, (16, TEXT_LEN), device=device)
    mel = voices[phones].repeat_interleave(RATE, dim=1)
    loss = F.l1_loss(model(phones), mel)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss.item():.4f}")
