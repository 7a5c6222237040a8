"""Correct jobs that use what only a real GPU has: its streams, graphs, compilers and NCCL."""

import textwrap

import pytest

from tests.launch.running import check, faults, line_of, write

pytestmark = pytest.mark.gpu

HEAD = """\
import torch, torch.distributed as dist, torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
X = torch.randn(512, 16, 64); Y = (X.mean((1, 2)) > 0).long()
loader = DataLoader(TensorDataset(X, Y), 32, shuffle=True, pin_memory=True)
def batches(): return ((x.cuda(non_blocking=True), y.cuda(non_blocking=True)) for x, y in loader)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.norm, self.head = nn.Linear(64, 64), nn.LayerNorm(64), nn.Linear(64, 2)
    def mix(self, h): return h.relu()
    def forward(self, x): return self.head(self.norm(self.mix(self.inner(x))).mean(1))
model = Net().cuda()
def make_optimizer(): return torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
def step(x, y):
    with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
        loss = F.cross_entropy(model(x), y)
    loss.backward(); optimizer.step()
    return loss.detach()
"""
LOOP = """
optimizer = make_optimizer()
for epoch in range(2):
    for x, y in batches():
        optimizer.zero_grad()
        loss = step(x, y)
    print(loss.item())
"""
NCCL = """
from torch.distributed import fsdp
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
"""
JOBS = {
    "workers that pin": "loader = DataLoader(loader.dataset, 32, True, num_workers=2, pin_memory=True)",
    "a prefetching stream": """
        def batches():
            side, ready = torch.cuda.Stream(), None
            for batch in loader:
                with torch.cuda.stream(side):
                    torch.cuda._sleep(10**7)
                    coming = [each.cuda(non_blocking=True) * 1 for each in batch]
                if ready: yield ready
                torch.cuda.current_stream().wait_stream(side)
                for each in coming: each.record_stream(torch.cuda.current_stream())
                ready = coming
            yield ready
    """,
    "a whole step in a graph": """
        def make_optimizer(): return torch.optim.AdamW(model.parameters(), 1e-3, capturable=True)
        eager, graph, static = step, torch.cuda.CUDAGraph(), []
        def step(x, y):
            if not static:
                static.extend([x.clone(), y.clone()])
                side = torch.cuda.Stream(); side.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(side):
                    for _ in range(3): eager(*static); optimizer.zero_grad()
                torch.cuda.current_stream().wait_stream(side)
                with torch.cuda.graph(graph): static.append(eager(*static))
            static[0].copy_(x); static[1].copy_(y); graph.replay()
            return static[2]
    """,
    "a graphed model": """
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            model = torch.cuda.make_graphed_callables(model, (X[:32].cuda(),))
    """,
    "compiled with graphs": "model = torch.compile(model, mode='reduce-overhead')",
    "a Triton kernel": """
        import triton, triton.language as tl
        @triton.jit
        def double(source, target, BLOCK: tl.constexpr):
            at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(target + at, tl.load(source + at) * 2)
        def doubled(x):
            result = torch.empty(x.shape, dtype=x.dtype, device=x.device)
            double[(x.numel() // 64,)](x.contiguous(), result, 64)
            return result
        class Double(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: doubled(x))
            backward = staticmethod(lambda ctx, grad: doubled(grad))
        Net.mix = lambda self, h: Double.apply(h)
    """,
    "flex attention": """
        from torch.nn.attention.flex_attention import flex_attention
        attend = torch.compile(flex_attention)
        Net.mix = lambda self, h: attend(*[h[:, None]] * 3)[:, 0]
    """,
    "offloaded activations": """
        plain = Net.forward
        def forward(self, x):
            with torch.autograd.graph.save_on_cpu(pin_memory=True): return plain(self, x)
        Net.forward = forward
    """,
    "syncs forbidden": """
        eager = step
        def step(x, y):
            torch.cuda.set_sync_debug_mode("error")
            loss = eager(x, y)
            torch.cuda.set_sync_debug_mode("default")
            return loss
    """,
    "DDP": NCCL + "model = nn.parallel.DistributedDataParallel(model, device_ids=[0])",
    "FSDP": NCCL + "model = fsdp.FullyShardedDataParallel(model)",
    "FSDP2": NCCL + "fsdp.fully_shard(model, mp_policy=fsdp.MixedPrecisionPolicy(torch.bfloat16))",
}


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_a_correct_job_runs_to_its_end_with_no_finding(tmp_path, job):
    report = check(tmp_path, HEAD + textwrap.dedent(job) + LOOP)
    assert (faults(report), report["ending"]["kind"], report["virtual"]) == ([], "finished", False), report
    assert report["exit_code"] == 0, report


def test_running_out_of_memory_is_named(tmp_path):
    path = write(tmp_path, HEAD + LOOP + "torch.empty(2**40, device='cuda')")
    assert faults(check(tmp_path, None)) == [("out-of-memory", line_of(path, "2**40"))]


def test_a_kernels_assertion_is_the_scripts_own_ending(tmp_path):
    report = check(tmp_path, HEAD + "Y += 1" + LOOP)
    assert report["ending"]["kind"] == "crashed" and report["exit_code"] in (1, 3), report
