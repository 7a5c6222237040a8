import contextlib
import itertools

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, TensorDataset

import ammeter
from ammeter.base.errors import UsageError
from ammeter.train.metrics import Accuracy, Collection, Mean, Sum
from tests.train.models import batch, loss_of, mlp, sgd
from tests.train.ranks import on_ranks

LENGTHS = [0, 1, 2, 3, 7, 37]


def labelled(length):
    x, y = batch(length)
    return TensorDataset(x, (y > 0).float())


def evaluate(model, data, sampler):
    metrics = Collection(loss=Mean(), accuracy=Accuracy(), positives=Sum())
    scores = []
    for x, y in DataLoader(data, batch_size=2, sampler=sampler):
        logits = model(x)
        metrics["loss"].update(nn.functional.binary_cross_entropy_with_logits(logits, y), len(y))
        metrics["accuracy"].update(logits, y)
        metrics["positives"].update(y)
        scores.append(logits)
    return metrics, scores


def _evaluate_everything(rank):
    model, outcomes = mlp(), []
    for length in LENGTHS:
        data = labelled(length)
        sampler = ammeter.EvalSampler(data)
        metrics, scores = evaluate(model, data, sampler)
        assert len(sampler) == len(list(sampler))
        outcomes.append((list(sampler), metrics.compute(), ammeter.gather(scores)))
    calls = []
    all_reduce, dist.all_reduce = dist.all_reduce, lambda *a, **k: calls.append(all_reduce(*a, **k))
    assert metrics.compute()["accuracy"] == metrics["accuracy"].compute()
    assert len(calls) == 2  # one for the collection, and one for the metric alone
    return outcomes


@pytest.mark.parametrize("count", [2, 4])
def test_any_number_of_ranks_gives_the_single_process_result(count):
    by_rank = on_ranks(count, _evaluate_everything)
    for length, outcomes in zip(LENGTHS, zip(*by_rank, strict=True), strict=True):
        data = labelled(length)
        metrics, scores = evaluate(mlp(), data, ammeter.EvalSampler(data))
        assert [index for indices, _, _ in outcomes for index in indices] == list(range(length))
        for indices, values, gathered in outcomes:
            assert len(indices) - length // count in (0, 1)
            assert values == pytest.approx(metrics.compute(), rel=1e-6, nan_ok=True)
            torch.testing.assert_close(gathered, ammeter.gather(scores))


def _uneven_batch_norm(rank):
    model = DistributedDataParallel(mlp(middle=lambda: nn.BatchNorm1d(8)))
    twin = DistributedDataParallel(mlp(1, middle=lambda: nn.BatchNorm1d(8)))
    steps = [ammeter.Stepper(sgd(net, 0.1), accumulate=2) for net in (model, twin)]
    outcomes = []
    for length, grad in itertools.product([7, 1], [torch.no_grad, contextlib.nullcontext]):
        for net, step in zip((model, twin), steps, strict=True):
            net.train()
            for seed in range(3):
                with step.autocast():
                    loss = loss_of(net, *batch(4, seed + 10 * rank))
                step(loss)
            step.flush()
            net.eval()
        data = labelled(length)
        with grad():
            metrics, _ = evaluate(lambda x: model(x) + twin(x), data, ammeter.EvalSampler(data))
        alone = nn.functional.binary_cross_entropy_with_logits(
            model.module(data.tensors[0]) + twin.module(data.tensors[0]), data.tensors[1]
        )
        outcomes.append((metrics.compute()["loss"], alone.item()))
    return outcomes


def test_uneven_evaluation_with_batch_norm_neither_hangs_nor_mixes_statistics():
    first, *others = on_ranks(3, _uneven_batch_norm)
    assert all(other == first for other in others)
    for together, alone in first:
        assert together == pytest.approx(alone, rel=1e-5)


def _gather_kinds(rank):
    for dtype in (torch.bool, torch.bfloat16, torch.int16, torch.complex64):
        rows = torch.ones(rank, 2, dtype=dtype) if rank else torch.empty(0)
        assert torch.equal(ammeter.gather(rows), torch.ones(3, 2, dtype=dtype))
    assert ammeter.gather(torch.tensor(rank)).tolist() == [0, 1, 2]
    with pytest.raises(UsageError, match=r"rank 1 has \[1, 2\]"):
        ammeter.gather(torch.ones(1, rank + 1))
    pair = dist.new_group([0, 2])
    if rank != 1:
        total = Sum()
        total.update(indices := torch.tensor(list(ammeter.EvalSampler(range(5), pair))))
        assert (total.compute(pair), ammeter.gather(indices, pair).tolist()) == (10, [0, 1, 2, 3, 4])
    accuracy = Accuracy()
    accuracy.update(torch.eye(2), torch.tensor([0, rank]))
    with pytest.raises(UsageError, match="1 of 6 labels"):  # on every rank, so that none is left waiting
        accuracy.compute()


def test_gather_takes_any_type_any_rows_and_any_group():
    on_ranks(3, _gather_kinds)


def _gather_scores(rank):
    data = labelled(37)
    rows = list(ammeter.EvalSampler(data))
    return ammeter.gather(mlp()(data[rows][0])), ammeter.gather(data[rows][1])


def test_gathered_scores_give_other_libraries_the_single_process_result():
    from sklearn.metrics import roc_auc_score

    x, y = labelled(37).tensors
    for scores, labels in on_ranks(3, _gather_scores):
        assert roc_auc_score(labels, scores) == roc_auc_score(y, mlp()(x).detach())


def test_wrong_arguments_are_refused():
    with pytest.raises(UsageError, match="with a length"):
        ammeter.EvalSampler(iter([1]))
    with pytest.raises(UsageError, match="list of tensors"):
        ammeter.gather([1.0])
