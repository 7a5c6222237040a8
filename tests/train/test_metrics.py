import gc
import math
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, top_k_accuracy_score

from ammeter.base.errors import UsageError
from ammeter.train.metrics import Accuracy, Collection, Mean, Sum
from tests.train.models import Operators

seeded = settings(deadline=None, derandomize=True, database=None, max_examples=40)
batch_sizes = st.lists(st.integers(0, 9), min_size=1, max_size=90).filter(lambda sizes: sum(sizes) > 20)


def fed(metric, *batches):
    for arguments in batches:
        metric.update(*arguments)
    return metric.compute()


@seeded
@given(sizes=batch_sizes, top_k=st.integers(1, 3))
def test_multiclass_accuracy_equals_scikit_learn(sizes, top_k):
    torch.manual_seed(len(sizes))
    logits, labels = torch.randn(sum(sizes), 5), torch.randint(-1, 5, (sum(sizes),))
    kept = labels != -1
    expected = top_k_accuracy_score(labels[kept], logits[kept], k=top_k, labels=range(5))
    batches = zip(logits.split(sizes), labels.split(sizes), strict=True)
    assert fed(Accuracy(top_k=top_k, ignore_index=-1), *batches) == expected


@seeded
@given(sizes=batch_sizes, dtype=st.sampled_from([torch.bool, torch.uint8, torch.int64, torch.float16]))
def test_binary_accuracy_equals_scikit_learn(sizes, dtype):
    torch.manual_seed(len(sizes))
    logits, labels = torch.randn(sum(sizes), 1), torch.rand(sum(sizes), 1) < 0.3
    expected = accuracy_score(labels, logits.sigmoid() > 0.5)
    assert fed(Accuracy(), *zip(logits.split(sizes), labels.to(dtype).split(sizes), strict=True)) == expected


@seeded
@given(sizes=batch_sizes)
def test_a_mean_of_weighted_batch_means_is_the_mean(sizes):
    values = torch.arange(sum(sizes), dtype=torch.float64).sin()
    parts = values.split(sizes)
    expected = pytest.approx(values.mean().item(), abs=1e-13)
    assert fed(Mean(), *((part.mean(), len(part)) for part in parts)) == expected
    assert fed(Mean(), *((part.mean(), torch.tensor(len(part))) for part in parts)) == expected
    assert fed(Mean(), *((part.mean().item(), len(part)) for part in parts)) == expected
    assert fed(Mean(), *((part,) for part in parts)) == expected
    assert fed(Sum(), *((part,) for part in parts)) == pytest.approx(values.sum().item(), abs=1e-12)


def test_tokens_and_pixels_are_counted_one_by_one():
    torch.manual_seed(0)
    logits, labels = torch.randn(3, 4, 6), torch.randint(4, (3, 6))
    labels[0, 2:] = -100
    expected = (logits.argmax(1) == labels).sum().item() / 14
    assert fed(Accuracy(), (logits, labels)) == expected
    assert fed(Accuracy(class_dim=-1), (logits.transpose(1, 2), labels)) == expected
    assert fed(Accuracy(top_k=4), (logits, labels)) == 1
    assert fed(Accuracy(multilabel=True), (torch.tensor([[2.0, -1], [3, 1]]), torch.eye(2))) == 0.75


def test_a_narrow_label_type_does_not_wrap_onto_the_ignored_label():
    label = torch.tensor([156], dtype=torch.uint8)  # -100 in eight bits
    assert fed(Accuracy(), (torch.eye(200)[156:157], label)) == 1


def test_a_mask_weighs_each_value():
    values, mask = torch.tensor([1.0, math.nan, 4.0]), torch.tensor([True, False, True])
    assert fed(Mean(), (values, mask)) == 2.5


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_nothing_accumulates_in_16_bits(dtype):
    value = torch.tensor(1024, dtype=dtype)
    assert fed(Sum(), *[(value,)] * 1000, (value.repeat(1000),), (1,)) == 2048001
    assert fed(Mean(), *[(value, 70000)] * 3, (value, torch.tensor(4096, dtype=dtype))) == 1024


def test_an_empty_metric_is_nan_and_reset_empties():
    metrics = Collection(mean=Mean(), sum=Sum(), accuracy=Accuracy())
    metrics["mean"].update(1.0)
    metrics["sum"].update(1.0)
    metrics["accuracy"].update(torch.eye(2), torch.arange(2))
    assert metrics.compute() == metrics.compute() == {"mean": 1, "sum": 1, "accuracy": 1}
    metrics.reset()
    assert str(metrics.compute()) == "{'mean': nan, 'sum': 0.0, 'accuracy': nan}"


def test_update_keeps_no_graph_and_no_view_of_its_arguments():
    class Marker:
        pass

    logits, labels = torch.tensor([3.0, -3.0], requires_grad=True) * 1, torch.tensor([1.0, 0.0])
    logits.grad_fn.metadata["marker"] = marker = Marker()
    graph = weakref.ref(marker)
    mean, total, accuracy = Mean(), Sum(), Accuracy()
    mean.update(logits[0], 2)
    mean.update(logits, logits.abs())
    total.update(logits)
    accuracy.update(logits, labels)
    logits.detach().neg_()
    labels.fill_(1)
    del logits, marker
    gc.collect()
    assert graph() is None
    assert (mean.compute(), total.compute(), accuracy.compute()) == (0.75, 0, 1)


def test_updates_may_mix_inference_mode_and_training():
    mean, total, accuracy = Mean(), Sum(), Accuracy()
    for context in (torch.inference_mode, torch.enable_grad):
        with context():
            for _ in range(70):
                mean.update(torch.tensor(2.0))
                total.update(torch.tensor(2.0))
                accuracy.update(torch.eye(2), torch.arange(2))
    assert (mean.compute(), total.compute(), accuracy.compute()) == (2, 280, 1)


@pytest.mark.cuda_build
def test_update_never_waits_for_the_gpu(cuda, waits):
    metrics = Collection(mean=Mean(), sum=Sum(), binary=Accuracy(), top=Accuracy(top_k=2))
    logits, labels = (
        torch.tensor([[2.0, 1, 0], [-1, 0, 3]], device="cuda"),
        torch.tensor([1, 0], device="cuda"),
    )
    with Operators() as operators:
        for _ in range(70):
            metrics["mean"].update(logits.mean(), 2)
            metrics["mean"].update(logits.mean(), labels.sum())
            metrics["sum"].update(labels)
            metrics["binary"].update(logits[:, 0], labels)
            metrics["top"].update(logits, labels.clone())
    assert waits == [] and not {"_local_scalar_dense", "nonzero", "index", "masked_select"} & {
        *operators.names
    }
    assert metrics.compute() == {"mean": pytest.approx(5 / 6), "sum": 70, "binary": 1, "top": 0.5}


@pytest.mark.parametrize(
    ("logits", "labels", "options", "message"),
    [
        (torch.randn(4, 1), torch.ones(4), {}, "would broadcast"),
        (torch.randn(4), torch.ones(4, 1), {}, "would broadcast"),
        (torch.randn(4, 3), torch.ones(4, 1), {}, "do not fit"),
        (torch.randn(4, 3), torch.ones(5), {}, "do not fit"),
        (torch.randn(2, 4, 3), torch.ones(2, 4), {}, "class_dim=-1"),
        (torch.randn(3, 3), torch.eye(3), {}, "one-hot"),
        (torch.ones(4).long(), torch.ones(4), {}, "not predictions"),
        (torch.randn(4), torch.ones(4), {"top_k": 2}, "class dimension"),
        (torch.randn(4, 3), torch.ones(4), {"top_k": 5}, "more than the 3 classes"),
        (torch.tensor([0.2, 0.9]), torch.ones(2), {}, "like probabilities"),
        (torch.tensor([-2.0, 9]), torch.tensor([0.05, 0.95]), {}, "before smoothing"),
        (torch.randn(2, 3), torch.tensor([0, 3]), {}, "1 of 2 labels"),
        (torch.randn(2), torch.tensor([-1, 1]), {}, "1 of 2 labels"),
    ],
)
def test_wrong_inputs_get_a_clear_error(logits, labels, options, message):
    with pytest.raises(UsageError, match=message):
        fed(Accuracy(**options), (logits, labels))


def test_small_logits_are_not_taken_for_probabilities():
    small, labels = torch.tensor([0.2, 0.9]), torch.ones(2)
    assert fed(Accuracy(), (small / 10, labels)) == 1
    assert fed(Accuracy(check_logits=False), (small, labels)) == 1
    accuracy = Accuracy()
    assert fed(accuracy, (small - 0.5, labels)) == 0.5
    accuracy.reset()
    assert fed(accuracy, (small, labels)) == 1


def test_weights_that_would_broadcast_are_refused():
    with pytest.raises(UsageError, match="would broadcast"):
        Mean().update(torch.ones(4, 1), torch.ones(4))
    with pytest.raises(UsageError, match="zero or more"):
        Mean().update(1.0, -1)
    with pytest.raises(UsageError, match="not float"):
        Collection(loss=0.0)


@pytest.mark.parametrize(
    ("logits", "options"),
    [
        ([math.nan, -2.0], {}),
        ([[math.nan, 0.0, 0.0], [1.0, 0.0, 0.0]], {}),
        ([[5.0, math.nan, 0.0], [1.0, 0.0, -1.0]], {"top_k": 2}),
    ],
)
def test_a_prediction_from_nan_is_wrong(logits, options):
    accuracy = Accuracy(**options)
    accuracy.update(torch.tensor(logits), torch.tensor([0, 0]))
    assert accuracy.compute() == 0.5


def test_one_hot_maps_are_refused_and_masks_are_not():
    with pytest.raises(ValueError, match="one-hot"):
        Accuracy().update(torch.randn(2, 3, 4, 4), torch.zeros(2, 3, 4, 4))
    for shape in ((2, 4, 4), (2, 1, 4, 4)):
        accuracy = Accuracy()
        accuracy.update(-torch.ones(shape), torch.zeros(shape))
        assert accuracy.compute() == 1


def test_arrays_and_lists_are_taken_as_tensors():
    mean, total, accuracy = Mean(), Sum(), Accuracy()
    mean.update(np.array([1.0, 4.0]), weight=[2, 1])
    total.update([0.1, 0.2])
    accuracy.update(np.eye(3), [0, 1, 1])
    assert (mean.compute(), total.compute(), accuracy.compute()) == (2, 0.1 + 0.2, 2 / 3)
    with pytest.raises(ValueError, match="not 'high'"):
        mean.update("high")
