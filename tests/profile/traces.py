"""Small traces for the tests: a model of a host that launches kernels and a GPU that runs them in order."""

import gzip
import json
from contextlib import contextmanager
from pathlib import Path

import pytest

from ammeter.profile.trace.analysis import profile_trace

SHARED = Path(__file__).resolve().parents[3] / "shared" / "data" / "traces"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason=f"the real GPU traces are not in {SHARED}")

ELEMENTWISE = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>>(int)"
TENSOR_GEMM = "ampere_fp16_s16816gemm_fp16_128x128_ldg8_f2f_tn"
PLAIN_GEMM = "ampere_sgemm_128x64_nn"
TENSOR_CONV = "sm80_xmma_fprop_implicit_gemm_f16f16_f16f32_f32_nhwckrsc_nhwc"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
HALF, FLOAT = "c10::Half", "float"
DEVICES = {"a100": ("NVIDIA A100-SXM4-40GB", 8, 0), "t4": ("Tesla T4", 7, 5), "p100": ("Tesla P100", 6, 0)}
_OLD_CATEGORIES = {
    "cpu_op": "Operator",
    "user_annotation": "Operator",
    "cuda_runtime": "Runtime",
    "kernel": "Kernel",
    "gpu_memcpy": "Memcpy",
}


class Run:
    def __init__(self, device="a100", rank=None, world_size=2):
        self.events, self.header = [], {"schemaVersion": 1}
        self.host = self.gpu = self.steps = 0
        self.thread = 1
        if device:
            name, major, minor = DEVICES[device]
            self.header["deviceProperties"] = [{"name": name, "computeMajor": major, "computeMinor": minor}]
        if rank is not None:
            self.header["distributedInfo"] = {"rank": rank, "world_size": world_size}

    def event(self, category, name, start, duration, **args):
        on_gpu = category in ("kernel", "gpu_memcpy", "gpu_memset")
        place = {"pid": 0, "tid": 7} if on_gpu else {"pid": 99, "tid": self.thread}
        event = {"ph": "X", "cat": category, "name": name, "ts": start, "dur": duration, "args": args}
        self.events.append(event | place)

    @contextmanager
    def span(self, name, category="user_annotation", **args):
        start = self.host
        self.host += 1
        yield
        self.host += 1
        self.event(category, name, start, self.host - start, **args)

    def step(self):
        self.steps += 1
        return self.span(f"ProfilerStep#{self.steps}")

    def frame(self, name):
        return self.span(name, "python_function")

    @contextmanager
    def backward(self, number=0):
        self.thread = 2
        with self.span("autograd::engine::evaluate_function: Node", "cpu_op", **{"Sequence number": number}):
            yield
        self.thread = 1

    def launch(self, kernel, duration, category="kernel", start=None):
        """With `start`, the kernel runs on a stream of its own."""
        link = len(self.events)
        self.event("cuda_runtime", "cudaLaunchKernel", self.host, 2, correlation=link)
        self.host += 2
        if start is None:
            start = max(self.gpu, self.host)
            self.gpu = start + duration
        self.event(category, kernel, start, duration, correlation=link)

    def op(self, name, duration, kernel=ELEMENTWISE, dims=None, dtype=FLOAT, values=None, **args):
        if dims:
            args |= {"Input Dims": dims, "Input type": [dtype if shape else "Scalar" for shape in dims]}
        if values:
            args["Concrete Inputs"] = values
        with self.span(f"aten::{name}", "cpu_op", **args):
            self.launch(kernel, duration)

    def conv(self, duration, source, weight, stride=1, transposed=False, groups=1):
        values = [
            "",
            "",
            "",
            f"[{stride}, {stride}]",
            "[1, 1]",
            "[1, 1]",
            str(transposed),
            "[0, 0]",
            str(groups),
        ]
        self.op("convolution", duration, TENSOR_CONV, [source, weight, *[[]] * 7], HALF, values)

    def compute(self, duration):
        self.op("mm", duration, TENSOR_GEMM, [[4096, 4096], [4096, 4096]], HALF)

    def sync(self):
        with self.span("aten::item", "cpu_op"):
            wait = max(self.gpu - self.host, 1)
            self.event("cuda_runtime", "cudaStreamSynchronize", self.host, wait, correlation=len(self.events))
            self.host += wait

    def load(self, duration, workers=False):
        kind = "MultiProcessing" if workers else "SingleProcess"
        with self.span(f"enumerate(DataLoader)#_{kind}DataLoaderIter.__next__"):
            self.host += duration

    def document(self, old=False):
        events = self.events
        if old:
            events = [
                event | {"cat": _OLD_CATEGORIES[event["cat"]], "tid": f"stream {event['tid']}"}
                for event in events
            ]
        return self.header | {"traceEvents": events}

    def save(self, path, old=False):
        data = json.dumps(self.document(old)).encode()
        path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
        return path

    def profile(self, folder, old=False):
        return profile_trace(self.save(folder / "trace.json", old))


def repeated(body, steps=4, **settings):
    run = Run(**settings)
    for _ in range(steps):
        with run.step():
            body(run)
    return run


def causes(profile):
    return {finding.cause: finding for finding in profile.findings}
