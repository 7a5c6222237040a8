"""Watching must change nothing: not the results, not torch, not the values that the script handles."""

import builtins
import copy
import gc
import json
import logging
import pickle
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import ammeter
from ammeter.base.errors import UsageError
from ammeter.dataflow.numbers import is_traced
from ammeter.rules.evaluation.printed import decimals_in, prints_as

pytestmark = pytest.mark.cuda_build


def train_and_evaluate(epochs=2):
    torch.manual_seed(0)
    data = TensorDataset(torch.randn(16, 4, 8), torch.randint(2, (16,)))
    model = nn.Sequential(
        nn.Conv1d(4, 4, 1),
        nn.BatchNorm1d(4),
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
        nn.Flatten(),
        nn.Linear(32, 2),
    )
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
    scaler, losses = torch.amp.GradScaler("cpu", init_scale=256.0), []
    for _ in range(epochs):
        model.train()
        for x, y in DataLoader(data, batch_size=4, shuffle=True):
            optimizer.zero_grad()
            with torch.autocast("cpu", dtype=torch.float16):
                loss = F.cross_entropy(model(x), y)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        model.eval()
        with torch.inference_mode():
            losses.append(F.cross_entropy(model(data.tensors[0]), data.tensors[1]).item())
        scheduler.step(losses[-1])
    return model.state_dict(), losses, torch.get_rng_state()


def test_results_are_bit_identical():
    weights, losses, random_state = train_and_evaluate()
    with ammeter.watch() as report:
        watched_weights, watched_losses, watched_state = train_and_evaluate()
    assert (report.seen.steps, report.seen.epochs, report.seen.evaluation_batches) == (8, 2, 2)
    assert report.findings == []
    assert all(torch.equal(weights[name], watched_weights[name]) for name in weights)
    assert losses == watched_losses
    assert torch.equal(random_state, watched_state)


def test_everything_is_put_back_after_an_exception():
    schedulers = torch.optim.lr_scheduler
    owners = [
        torch,
        torch.Tensor,
        torch.autograd,
        torch.autocast,
        torch.amp.GradScaler,
        nn.Module,
        DataLoader,
    ]
    owners += [torch.optim.Optimizer, schedulers.LRScheduler, schedulers.ReduceLROnPlateau, torch.distributed]
    owners += [torch.overrides, np, builtins, logging.Logger, threading.Thread]
    with ammeter.watch():
        train_and_evaluate(1)  # torch imports some of itself on first use
    before = [dict(vars(owner)) for owner in owners]
    with pytest.raises(KeyError), ammeter.watch():
        train_and_evaluate(1)
        raise KeyError
    for owner, attributes in zip(owners, before, strict=True):
        assert vars(owner).keys() == attributes.keys()
        assert all(vars(owner)[name] is value for name, value in attributes.items())
    assert not torch.overrides.has_torch_function([torch.ones(1)])
    assert torch._C._len_torch_dispatch_stack() == 0


def test_memory_stays_flat_once_the_bounded_tables_are_full():
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.1), nn.Linear(4, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9999)
    loader = DataLoader(TensorDataset(torch.randn(8, 4), torch.randint(2, (8,))), batch_size=4)

    def memory_after(epochs):
        for _ in range(epochs):
            model.train()
            for x, y in loader:
                optimizer.zero_grad()
                F.cross_entropy(model(x), y).backward()
                optimizer.step()
                scheduler.step()
            model.eval()
            with torch.no_grad():
                str(sum(F.cross_entropy(model(x), y).item() for x, y in loader) / 2)
        gc.collect()
        sys._clear_type_cache()  # it keeps up to 4096 attribute names that torch makes in C++
        return tracemalloc.get_traced_memory()[0]

    with ammeter.watch():
        memory_after(1)
        tracemalloc.start()
        try:
            short, longer, longest = memory_after(70), memory_after(110), memory_after(110)
        finally:
            tracemalloc.stop()
    # Under 100 bytes for each further step, or 160 on an older torch. A table may double in one of the two.
    assert min(longer - short, longest - longer) < (22_000 if torch.__version__ >= "2.13" else 36_000)


def evaluation_output():
    with torch.no_grad():
        return nn.Linear(2, 3)(torch.ones(4, 2))


def test_traced_numbers_pass_for_plain_ones(tmp_path):
    yaml = pytest.importorskip("yaml")
    with ammeter.watch():
        output = evaluation_output()
        figures = {"mean": output.mean().item(), "count": (output > 0).sum().item()}
        assert all(map(is_traced, figures.values()))
        plain = {"mean": float(figures["mean"]), "count": int(figures["count"])}
        assert yaml.safe_load(yaml.safe_dump(figures)) == json.loads(json.dumps(figures)) == plain
        assert not any(map(is_traced, pickle.loads(pickle.dumps(figures)).values()))
        assert repr(figures) == repr(plain) == repr(copy.deepcopy(figures))
        assert (np.ones(2, np.float32) * figures["mean"]).dtype == np.float32
        assert (figures["count"] * torch.ones(2, dtype=torch.int32)).dtype == torch.int32
        torch.save({"history": [figures]}, tmp_path / "figures.pt")
    assert torch.load(tmp_path / "figures.pt", weights_only=True) == {"history": [plain]}


def test_traced_arrays_pass_for_plain_ones():
    with ammeter.watch():
        array = evaluation_output().numpy()
        plain = np.array(array)
        assert is_traced(array)
        assert not is_traced(plain)
        for use in (
            repr,
            lambda a: repr(a.mean()),
            lambda a: repr(np.where(a > 0, a, 0).sum(axis=0) @ a.T),
            lambda a: repr(np.unique(a.argmax(1), return_counts=True)),
            lambda a: repr(np.add(a, 1, out=a.copy())),
            lambda a: repr(np.linalg.svd(a)[1]),
            lambda a: repr(torch.utils.data.default_collate([a, a])),
            lambda a: type(pickle.loads(pickle.dumps(a))).__mro__[1],
        ):
            assert use(array) == use(plain)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.floats(-1e6, 1e6).filter(bool) | st.integers(1, 99),
    st.sampled_from(["+", "-", "*", "/", "//", "%", "<", "=="]),
)
def test_traced_arithmetic_is_plain_arithmetic(other, operator):
    with ammeter.watch():
        traced = evaluation_output().abs().sum().item()
        for expression in (f"x {operator} other", f"other {operator} x"):
            got, wanted = (eval(expression, {"x": x, "other": other}) for x in (traced, float(traced)))
            assert repr(got) == repr(wanted)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.floats(0.1, 1000), st.integers(3, 8))
def test_a_printed_number_is_recognised_and_its_neighbour_is_not(value, places):
    (printed,) = decimals_in(f"epoch 3 of v1.2.3: loss={value:.{places}f}, lr 0.001")
    assert prints_as(value, *decimals_in(f"loss {value:.{places + 2}e}"))
    assert prints_as(value, printed)
    assert prints_as(value / 100, printed)
    assert not prints_as(value * 1.02, printed)


def test_unusual_tensors_and_threads_are_no_trouble():
    class Subclass(torch.Tensor):
        pass

    def work():
        table = nn.Embedding(5, 2, sparse=True)
        optimizer = torch.optim.SparseAdam(table.parameters())
        table(torch.tensor([1, 2])).sum().backward()
        optimizer.step()
        nn.Linear(2, 2, device="meta")(torch.ones(1, 2, device="meta")).sum().backward()
        nn.Linear(2, 2, dtype=torch.cfloat)(torch.ones(1, 2, dtype=torch.cfloat)).abs().sum().backward()
        torch.export.export(nn.Linear(2, 2), (torch.ones(3, 2),))
        nn.LazyLinear(2)(Subclass(torch.ones(0, 3))).sum().backward()
        torch.vmap(torch.func.grad(lambda x: nn.functional.mse_loss(x, x.detach() + 1)))(torch.ones(3, 2))
        nn.Linear(2, 2)(torch.nested.nested_tensor([torch.ones(1, 2), torch.ones(2, 2)], layout=torch.jagged))

    with ammeter.watch() as report:
        work()
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    assert (report.seen.steps, report.findings) == (2, [])


def broadcast_loss():
    F.mse_loss(nn.Linear(2, 1)(torch.ones(4, 2)), torch.ones(4))


@pytest.mark.filterwarnings("ignore:Using a target size")
def test_the_report_shows_findings_and_can_ignore_them():
    with ammeter.watch() as report:
        broadcast_loss()
    (finding,) = report.findings
    assert (finding.rule, finding.file) == ("silent-broadcast", __file__)
    assert finding.line == broadcast_loss.__code__.co_firstlineno + 1
    assert "silent-broadcast" in repr(report)
    assert "silent-broadcast" in report._repr_html_()
    with ammeter.watch(ignore=["silent-broadcast"]) as report:
        broadcast_loss()
    assert report.findings == []
    with pytest.raises(UsageError, match="no-such-rule"), ammeter.watch(ignore=["no-such-rule"]):
        pass


def test_code_with_no_file_is_the_users():
    names = {"ammeter": ammeter, "torch": torch, "leaf": torch.ones(1, requires_grad=True)}
    exec(
        "with ammeter.watch() as report, torch.autocast('cpu'):\n leaf.backward()",
        names,
    )
    assert [(f.rule, f.file, f.line) for f in names["report"].findings] == [
        ("backward-under-autocast", "<string>", 2)
    ]


@pytest.mark.gpu
def test_a_real_gpu_gives_the_same_finding():
    model = nn.Linear(4, 2).cuda()
    optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler(init_scale=64.0)
    with ammeter.watch() as report:
        with torch.autocast("cuda"):
            loss = model(torch.ones(3, 4, device="cuda")).float().mean()
        scaler.scale(loss).backward()
        optimizer.step()
    assert [finding.rule for finding in report.findings] == ["scaler-bypassed"]


@pytest.mark.gpu
@pytest.mark.parametrize("inside", [ammeter.watch, lambda: ammeter.emulate("a100")])
@pytest.mark.parametrize("place_of_targets", ["cpu", "cuda"])
def test_ctc_takes_its_lengths_from_the_host(inside, place_of_targets):
    logits = torch.randn(9, 2, 5, device="cuda", requires_grad=True)
    targets = torch.tensor([1, 2, 3, 4, 1], device=place_of_targets)
    lengths = torch.tensor([9, 9]), torch.tensor([3, 2])

    def gradient():
        return torch.autograd.grad(nn.CTCLoss()(logits.log_softmax(2), targets, *lengths), logits)

    with inside():
        found = gradient()
    torch.testing.assert_close(found, gradient())
