import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("cuda")
IMAGE = 320
torch.manual_seed(0)


def to_corners(boxes):
    centre, size = boxes.chunk(2, -1)
    return torch.cat([centre - size / 2, centre + size / 2], -1) * IMAGE


def box_area(boxes):
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def box_iou(a, b):
    a, b = a.float(), b.float()
    overlap = (torch.min(a[:, 2:], b[:, 2:]) - torch.max(a[:, :2], b[:, :2])).clamp(min=0)
    inter = overlap[:, 0] * overlap[:, 1]
    union = box_area(a) + box_area(b) - inter
    return inter / union


centres = 0.3 + 0.4 * torch.rand(768, 2, device=device)
sizes = 0.15 + 0.38 * torch.rand(768, 2, device=device)
boxes = torch.cat([centres, sizes], 1)
features = (boxes - 0.4) @ torch.randn(4, 24, device=device) * 3 + 0.05 * torch.randn(768, 24, device=device)
model = nn.Sequential(nn.Linear(24, 64), nn.ReLU(), nn.Linear(64, 4), nn.Sigmoid()).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
scaler = torch.amp.GradScaler("cuda")

for epoch in range(6):
    model.train()
    for rows in torch.randperm(640, device=device).split(64):
        with torch.autocast("cuda", dtype=torch.float16):
            loss = F.l1_loss(model(features[rows]), boxes[rows])
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    model.eval()
    with torch.no_grad(), torch.autocast("cuda", dtype=torch.float16):
        predicted = to_corners(model(features[640:]))
        iou = box_iou(predicted, to_corners(boxes[640:]))
    print(f"epoch {epoch} val mean IoU {iou.float().mean().item():.3f}")
