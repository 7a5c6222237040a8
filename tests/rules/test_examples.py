"""Each rule's own wrong and right examples, run inside a script that gives them their names."""

import re
import textwrap

import pytest

from ammeter.rules.catalog import RULES
from tests.rules.harness import run, run_ranks

NAMES = """
from torch.nn.utils import clip_grad_norm_
from torch.optim.lr_scheduler import OneCycleLR
optimizer, criterion, epochs, accumulate, path, seed, device = opt, F.cross_entropy, 3, 2, "model.pt", 0, "cuda"
dataset, test_set = loader.dataset, uneven.dataset
def on_gpu(rows, size): return DataLoader(TensorDataset(X[:rows].cuda(), Y[:rows].cuda()), size)
def train_step(*batch):
    x, y = cuda(batch if len(batch) == 2 else batch[0])
    update(criterion(model(x), y))
def train_one_epoch(*given):
    for batch in loader: train_step(batch)
def evaluate(model):
    with torch.no_grad():
        return sum((model(x).argmax(1) == y).sum().item() for x, y in map(cuda, uneven))
"""
SCALER = "scaler = torch.amp.GradScaler(init_scale=256)\n"
PADDED = """
def padded(rows=8):
    lengths = torch.randint(3, 13, (rows,)).cuda(); lengths[0] = 11
    mask = torch.arange(12, device="cuda") < lengths[:, None]
    return torch.randint(1, 20, (rows, 12)).cuda() * mask, mask, lengths
use(nn.Sequential(nn.Embedding(20, 8), nn.Linear(8, 20)).cuda())
"""
HALF = 'with torch.autocast("cuda"):'


def step(body, before="", after="", epochs=2):
    return (
        f"{before}\nfor i, (x, y) in enumerate(batches({epochs})):\n{textwrap.indent(body, '    ')}\n{after}"
    )


def scaled(body, before="", after=""):
    return step(f"loss = half_loss(x, y)\n{body}", SCALER + before, after)


def binary(body):
    return step(
        "logits, labels = model(x)[:, 0], y.float()\n"
        f"update(F.binary_cross_entropy_with_logits(logits, labels))\n{body}",
        "use(mlp(1), rate=1.0)",
    )


ALONE = {
    "autocast-no-effect": step("EXAMPLE\nupdate(loss)"),
    "backward-not-scaled": scaled("opt.zero_grad(); scaler.scale(loss)\nEXAMPLE\nscaler.update()"),
    "backward-under-autocast": step("EXAMPLE\nopt.step(); opt.zero_grad()"),
    "silent-overflow": step(
        "with torch.no_grad():\n    x = 1000 * stem(x.half())\n    EXAMPLE\nupdate(criterion(model(normed.float()), y))",
        "stem = mlp(6).half()",
    ),
    "log-ratio-rounded": step(
        "EXAMPLE\nupdate(-((new - old.detach()).exp() * torch.randn_like(new)).mean())",
        "use(mlp(400), rate=0.02); twin = copy.deepcopy(model).requires_grad_(False)\n"
        "policy, reference = (torch.autocast('cuda', torch.bfloat16)(net.forward) for net in (model, twin))",
    ),
    "best-not-kept": """
        best = math.inf
        for epoch in range(3):
            train()
            with torch.no_grad(): loss = criterion(model(X.cuda()), Y.cuda()).item()
            EXAMPLE
    """,
    "half-average": step(
        "train_step(x, y)\nfor kept, p in zip(average.parameters(), model.parameters()): "
        "kept.data.lerp_(p.data.to(kept.dtype), 0.01)",
        "EXAMPLE",
    ),
    "real-targets-masked": step(
        "ids, _, lengths = padded(); ids = torch.randint_like(ids, 2, 20); lengths = lengths.clamp(max=8)\n"
        "ids[range(8), lengths - 1] = 1; in_prompt = torch.arange(12, device='cuda') < lengths[:, None]\n"
        "EXAMPLE\nupdate(criterion(model(ids[:, :-1]).flatten(0, 1), labels.flatten()))",
        PADDED,
    ),
    "stale-statistics": step(
        "train_step(x, y)\nEXAMPLE\nfor kept, value in pairs: kept.data.copy_(value.data)",
        "use(mlp(2, nn.BatchNorm1d(8))); average = copy.deepcopy(model).eval()",
        "evaluate(average)",
    ),
    "unshuffled-data": "dataset = TensorDataset(X[Y.argsort()], Y.sort().values)\nEXAMPLE\ntrain()",
    "clipped-mid-accumulation": step("loss = criterion(model(x), y) / 2\nEXAMPLE"),
    "decimal-rounding": step("x = x / 1000\nEXAMPLE\nupdate(criterion(output, y))"),
    "device-mismatch": step("EXAMPLE\ntrain_step(x, y)"),
    "double-activation": step("logits, labels = model(x), y\nEXAMPLE\nupdate(loss)"),
    "end-token-masked": step(
        "ids, mask, lengths = padded(); lengths, end = lengths.clamp(max=11) + 1, 0; ids[:, -1] = 0\nEXAMPLE\n"
        "update(criterion(model(ids)[:, :-1].flatten(0, 1), labels[:, 1:].flatten()))",
        PADDED,
    ),
    "flat-argmax": step("train_step(x, y)\nwith torch.no_grad(): logits, labels = model(x), y\nEXAMPLE"),
    "float16-margin": step(f"{HALF} margin = model(x)[:, 0]\nEXAMPLE\nupdate(loss)"),
    "gradient-never-arrives": step(
        "EXAMPLE\nupdate(criterion(logits, y))", "encoder, head = model[0], model[2]"
    ),
    "gradient-underflow": step(
        "opt.zero_grad()\nEXAMPLE",
        "scaler = torch.amp.GradScaler(); criterion = lambda output, y: F.cross_entropy(output, y) * 2e-7",
    ),
    "graph-retained": step("loss = criterion(model(x), y); update(loss)\nEXAMPLE", "total = 0"),
    "guard-vanishes": step(
        f"{HALF} x = model[0](x).relu()\nx = x * (torch.arange(8, device='cuda') > 0)[:, None]\nx = x.detach()\nEXAMPLE\n"
        "update(criterion(model[2](unit.float()), y))",
        "model[0].requires_grad_(False)",
    ),
    "half-accumulator": step(
        "with torch.no_grad(), torch.autocast('cuda'): output = model(x).abs() * 0 + 1000\nEXAMPLE",
        "train(); total = 0",
        "print(total)",
    ),
    "half-weights": step("EXAMPLE\nupdate(loss)", "use(mlp(), torch.optim.Adam, 1e-5)"),
    "logit-threshold": binary("EXAMPLE\nprint((predicted == labels).sum())"),
    "loss-miscounted": step(
        "window = [(ids, ids.flip(1).masked_fill(~mask, -100)) for ids, mask, _ in (padded(2), padded(8))]\n"
        "EXAMPLE\nopt.step(); opt.zero_grad()",
        PADDED + "model.register_forward_hook(lambda module, given, output: output.transpose(1, 2))",
    ),
    "loss-not-backpropagated": step(
        "features, target = model(x), x[:, :2]; main = criterion(features, y)\nEXAMPLE\nopt.step(); opt.zero_grad()"
    ),
    "loss-term-detached": step(
        "output = model(x); mse = F.mse_loss(output, x[:, :2])\nEXAMPLE\nupdate(loss)"
    ),
    "mean-of-means": "train(); total, loader = 0, on_gpu(19, 8)\nwith torch.no_grad():\n    EXAMPLE\nprint(mean)",
    "misreported-figure": "train(); total, loader = 0, on_gpu(32, 8)\nwith torch.no_grad():\n    EXAMPLE",
    "missing-log-softmax": step("logits, labels = model(x), y\nEXAMPLE\nupdate(loss)"),
    "needless-scaler": step(
        "opt.zero_grad(); scaler.scale(half_loss(x, y, dtype)).backward(); scaler.step(opt); scaler.update()",
        "dtype = torch.bfloat16\nEXAMPLE",
    ),
    "frozen-layer-lost": """
        from collections import OrderedDict
        base = nn.Linear(6, 16)
        def build():
            layers = OrderedDict(base=copy.deepcopy(base), pooler=nn.Linear(16, 16), lora=nn.Linear(16, 2))
            net = nn.Sequential(layers).cuda(); net[:2].requires_grad_(False)
            return net
        use(build()); train()
        EXAMPLE
        served = build(); served.load_state_dict(torch.load(path), strict=False); print(evaluate(served))
    """,
    "nothing-loaded": "state = nn.DataParallel(mlp()).state_dict()\nEXAMPLE\ntrain()",
    "non-finite": step(
        f"{HALF}\n    q = k = model(x) * 2000\n    EXAMPLE\nupdate(scores.float().mean() * 1e-6)",
        "use(mlp(), rate=1e-3)",
    ),
    "out-of-memory": """
        torch.cuda.set_per_process_memory_fraction(0.001)
        use(nn.Sequential(nn.Linear(6, 1000), nn.ReLU(), nn.Linear(1000, 1)).cuda())
        batch = X.repeat(250, 1).cuda()
        EXAMPLE
        opt.step()
    """,
    "padding-in-loss": step(
        "ids = padded()[0]; mask = ids != 0; logits, labels = model(ids), ids // 2\nEXAMPLE\nupdate(loss)",
        PADDED,
    ),
    "padding-leak": step(
        "ids = padded()[0]; mask = ids != 0; hidden = model(ids)\nEXAMPLE\nupdate(criterion(pooled, y))",
        PADDED,
    ),
    "params-not-trained": step(
        "model.zero_grad(); update(criterion(model(x), y), optimizer)",
        "encoder, head = model[0], model[2]; del opt, optimizer\nEXAMPLE",
    ),
    "plateau-reversed": "train(); accuracy, ReduceLROnPlateau = evaluate(model) / 19, lr.ReduceLROnPlateau\nEXAMPLE",
    "positions-across-attention": step(
        "hidden = model(x[:, :, None] * x[:, None])\nEXAMPLE\nupdate(hidden.square().mean())",
        "use(mlp(4)); table = torch.arange(40.0).view(10, 4).sin().cuda()\n"
        "batch_first_encoder = lambda h: F.scaled_dot_product_attention(h, h, h)",
    ),
    "positions-count-padding": step(
        "ids = padded()[0].flip(1)[:, i % 2 :]; mask = ids != 0\nEXAMPLE\nupdate(model(ids, mask, positions).mean())",
        PADDED + "class Model(nn.ModuleList):\n    def forward(self, ids, mask, positions):\n"
        "        return (self[0](ids) + self[1](positions))[:, -1]\n"
        "use(Model([nn.Embedding(20, 8), nn.Embedding(12, 8)]).cuda())",
    ),
    "router-without-gradient": step("scores = model(x)\nEXAMPLE\nupdate(criterion(weight * scores, y))"),
    "scores-saturate": "train()\nwith torch.no_grad():\n"
    "    logits = (model(X.cuda()).T + 9).bfloat16()\n    EXAMPLE",
    "variance-cancels": step(
        "x = x / 1000 + 50\nEXAMPLE\nupdate(criterion(model((x - x.mean(0)) / (deviation + 1e-5)), y))"
    ),
    "rotary-mispaired": step(
        "q, angles = model(x).expand(2, 8, 4), torch.arange(16.0).view(8, 2).cuda()\nEXAMPLE\nupdate(q.mean())",
        "use(mlp(4)); rotate_half = lambda x: torch.cat([-x[..., 2:], x[..., :2]], -1)",
    ),
    "frequencies-degenerate": step(
        "EXAMPLE\nupdate(criterion(model(x + angles.sin().mean()), y))",
        "positions, dim = torch.arange(20.0), 32",
    ),
    "positions-rounded": step(
        "x, wide = x.bfloat16(), x\nEXAMPLE\nupdate(criterion(model(wide + angles.sin().mean()), y))",
        "length, frequencies = 600, torch.ones(1).cuda()",
    ),
    "prediction-never-matches": binary("EXAMPLE"),
    "resume-differs": """
        for leg in range(2):
            model, first = mlp(), 0
            optimizer = opt = torch.optim.Adam(model.parameters())
            if leg:
                state = torch.load(path)
                EXAMPLE
            train(2)
            torch.save({"model": model.state_dict(), "optimizer": opt.state_dict(), "epoch": first + 1}, path)
    """,
    "rounding-dominates": step(
        "with torch.autocast('cuda', torch.bfloat16): x = model(x) + 40\nEXAMPLE\n"
        "update((spread.float() - 1).square().mean())",
        "use(mlp(16), rate=1e-3)",
    ),
    "scale-collapse": step(
        f"{HALF} output = model(x)\nsquared = (output[:, None] - output).float().square()\nEXAMPLE\n"
        "opt.zero_grad(); scaler.scale(distance.mean()).backward(); scaler.step(opt); scaler.update()",
        SCALER,
        epochs=10,
    ),
    "scaled-grads-read": scaled("opt.zero_grad()\nEXAMPLE\nscaler.update()"),
    "scaler-bypassed": scaled("opt.zero_grad()\nEXAMPLE", "optimizer.param_groups[0]['lr'] = 1e-4"),
    "scaler-call-order": scaled("EXAMPLE\nif i % 2: opt.zero_grad()"),
    "scaler-recreated": """
        def train_one_epoch(model, scaler):
            for x, y in batches(1):
                opt.zero_grad(); scaler.scale(half_loss(x, y)).backward(); scaler.step(opt); scaler.update()
        EXAMPLE
    """,
    "scaler-state-lost": scaled(
        "opt.zero_grad(); scaler.scale(loss).backward(); scaler.step(opt); scaler.update()", after="EXAMPLE"
    ),
    "scaler-steps-scheduler": scaled(
        "opt.zero_grad(); scaler.scale(loss).backward()\nEXAMPLE", "scheduler = lr.LinearLR(opt, 1, 0.1, 8)"
    ),
    "schedule-misfit": step(
        "(criterion(model(x), y) / 2).backward()\nif i % 2: opt.step(); opt.zero_grad(); scheduler.step()",
        "epochs = 6\nEXAMPLE\nscheduler = lr.CosineAnnealingLR(opt, total)",
        epochs=6,
    ),
    "scheduler-before-optimizer": "scheduler = lr.StepLR(opt, 2)\nEXAMPLE",
    "scheduler-cadence": "EXAMPLE",
    "silent-broadcast": step("y = y.float()\nEXAMPLE\nupdate(loss)", "use(mlp(1))"),
    "stale-autocast-cache": "loader = on_gpu(32, 4)\nEXAMPLE",
    "stepped-twice": scaled("opt.zero_grad(); scaler.scale(loss).backward()\nEXAMPLE\nscaler.update()"),
    "target-leak": step(
        "ids = torch.randint(20, (8, 13)).cuda(); q = k = v = model[0](ids[:, :-1])[:, None]\nEXAMPLE\n"
        "update(criterion(model[1](mixed + q).flatten(0, 2), ids[:, 1:].flatten()))",
        PADDED,
    ),
    "targets-misaligned": step(
        "EXAMPLE\nupdate(loss)",
        "teacher = mlp().requires_grad_(False)\nwith torch.no_grad(): cached = [teacher(x) for x, _ in batches(1)]",
        epochs=1,
    ),
    "uninitialised-weights": "model.to('meta')\nEXAMPLE\nuse(model); train()",
    "unsupported-in-half": step(
        f"{HALF} output = model(x)\nEXAMPLE\nupdate(spectrum.abs().float().mean())", "use(mlp(3))"
    ),
    "untrained-weights-evaluated": """
        build_model = lambda: mlp(2, nn.Linear(8, 8))
        use(build_model()); train(3)
        torch.save({"model": model.state_dict()}, path)
        EXAMPLE
        print(evaluate(served))
    """,
    "untrained-weights-saved": "train(2)\nEXAMPLE",
    "weights-reset": """
        optimizer = opt = torch.optim.Adam(model.parameters(), 0.01)
        pretrained = copy.deepcopy(model.state_dict())
        EXAMPLE
    """,
    "wrong-mode": """
        use(mlp(2, nn.Dropout()))
        for epoch in range(2):
            train()
            EXAMPLE
            print(accuracy)
    """,
    "zero-grad-misplaced": step("loss = criterion(model(x), y)\nEXAMPLE"),
}
ON_RANKS = {
    "gather-drops-gradient": step(
        "features = model(x); parts = [torch.empty_like(features) for _ in range(world)]\n"
        "EXAMPLE\nupdate(torch.cat(list(parts)).var())"
    ),
    "checkpoint-race": "train()\nEXAMPLE",
    "collective-mismatch": "use(DDP(mlp(2, nn.BatchNorm1d(8)))); train(); model.eval()\nEXAMPLE",
    "padded-evaluation": """
        train(); world_size = world
        EXAMPLE
        with torch.no_grad():
            right = sum((net(x).argmax(1) == y).sum().item() for x, y in map(cuda, loader))
        right, seen = reduced(right, len(loader))
        print(right / seen)
    """,
    "frozen-weights-differ": """
        build = mlp
        EXAMPLE
        for x, y in batches(): update(F.mse_loss(model(x), target(x)))
    """,
    "positions-repeated": """
        from torch.distributed.nn.functional import all_gather
        class Split(nn.Module):
            def __init__(self):
                super().__init__(); self.place, self.head = nn.Embedding(16, 6), nn.Linear(6, 1)
            def forward(self, x):
                length = x.shape[1]
                EXAMPLE
                x = x + self.place(positions)
                keys = torch.cat(all_gather(x), 1)
                return self.head((x @ keys.mT).softmax(-1) @ keys)
        use(DDP(Split().cuda()))
        for _ in range(3): update(model(X.view(2, 16, 6).chunk(2, 1)[rank].cuda()).square().mean())
    """,
    "rank-local-metric": "train(); right = hits(mine); correct, seen = right.sum().item(), len(right)\nEXAMPLE\nprint(accuracy)",
    "ranks-disagree": step("opt.zero_grad(); criterion(model(x), y).backward()\nEXAMPLE\nopt.step()"),
    "replicas-diverge": step("EXAMPLE\nupdate(loss)"),
    "same-data-on-ranks": "dataset = TensorDataset(X.repeat(8, 1) + torch.randn(256, 6), Y.repeat(8))\nEXAMPLE\ntrain()",
    "buffers-diverge": step(
        "EXAMPLE\nupdate(criterion(wrapped(x - model.centre), y))",
        "use(mlp()); model.register_buffer('centre', torch.zeros(6).cuda()); wrapped = DDP(model, broadcast_buffers=False)",
    ),
    "same-augmentation-on-ranks": """
        noisy = lambda rows: [torch.stack([x + torch.randn(6) for x, _ in rows]), torch.stack([y for _, y in rows])]
        EXAMPLE
        loader = DataLoader(dataset, 4, sampler=DistributedSampler(dataset), num_workers=1, collate_fn=noisy, multiprocessing_context="fork")
        train()
    """,
    "same-noise-on-ranks": step(
        "noise = torch.randn_like(x); update(F.mse_loss(model(x + noise), noise[:, :2]))", "EXAMPLE"
    ),
    "sampler-epoch-stuck": "loader = DataLoader(dataset, 4, sampler=DistributedSampler(dataset))\nEXAMPLE",
    "shards-overlap": "EXAMPLE\nloader = DataLoader(dataset, 4, sampler=sampler); train()",
}


def script(setting, example):
    def indented(found):
        return textwrap.indent(textwrap.dedent(example).strip(), found[1])

    return NAMES + re.sub(r"^( *)EXAMPLE", indented, textwrap.dedent(setting), flags=re.MULTILINE)


@pytest.mark.parametrize("which", ["wrong", "right"])
@pytest.mark.parametrize("name", RULES)
def test_an_example_is_what_it_says(name, which, tmp_path):
    source = script((ALONE | ON_RANKS)[name], getattr(RULES[name], which))
    _, verdict, errors = (run if name in ALONE else run_ranks)(tmp_path, source)
    assert not verdict.failures
    assert not any(errors) or (which == "wrong" and verdict.explains_ending), errors
    found = {finding.rule for finding in verdict.findings}
    assert name in found if which == "wrong" else not found, [f.message for f in verdict.findings]
