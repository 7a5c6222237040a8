import errno
import itertools
import math
import os
import resource
import signal
from fractions import Fraction

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from ammeter import Checkpoints, Stepper
from ammeter.base.errors import UsageError
from tests.train.models import mlp, sgd, weights
from tests.train.ranks import forking, on_ranks


def saved_weights(folder):
    model = mlp(seed=99)
    assert Checkpoints(folder, model=model).resume()
    return weights(model)


@pytest.mark.parametrize(("best", "sign"), [("max", 1), ("min", -1)])
def test_best_is_replaced_only_by_a_better_metric_even_after_a_restart(tmp_path, best, sign):
    model = mlp()
    checkpoints = Checkpoints(tmp_path / "new" / "földer", best=best, model=model)
    assert not checkpoints.resume()
    assert [checkpoints.save(m) for m in (math.nan, sign * 0.5, torch.tensor(sign * 0.75), None)] == [
        0,
        1,
        1,
        0,
    ]
    model.load_state_dict(mlp(seed=1).state_dict())
    restarted = Checkpoints(tmp_path / "new" / "földer", best=best, model=model)
    restarted.resume()
    model.load_state_dict(mlp(seed=2).state_dict())
    assert not restarted.save(sign * 0.6) and not restarted.save(sign * 0.75)
    assert restarted.load_best() == sign * 0.75
    assert torch.equal(weights(model), weights(mlp()))


def test_plain_torch_reads_it_and_wrappers_leave_no_prefix(tmp_path):
    model = mlp()
    Checkpoints(
        tmp_path, model=torch.compile(nn.DataParallel(model), backend="eager"), step=Stepper(sgd(model))
    ).save()
    contents = torch.load(tmp_path / "latest.pt", weights_only=True)
    assert (contents["format"], contents["version"]) == ("ammeter-checkpoint", 1)
    mlp().load_state_dict(contents["state"]["model"])


def _die_while_saving(folder):
    save = torch.save

    def save_half(contents, file):
        save(contents, file)
        file.truncate(file.tell() // 2)
        file.flush()
        os.kill(os.getpid(), signal.SIGKILL)

    checkpoints = Checkpoints(folder, best="max", model=mlp())
    checkpoints.resume()
    torch.save = save_half
    checkpoints.save(2.0)


def test_a_kill_during_a_save_loses_nothing(tmp_path):
    checkpoints = Checkpoints(tmp_path, best="max", model=mlp())
    checkpoints.save(1.0)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    process = forking.Process(target=_die_while_saving, args=(tmp_path,))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL and len(list(tmp_path.iterdir())) == 3
    assert {name: (tmp_path / name).read_bytes() for name in before} == before
    checkpoints.save(3.0)
    assert sorted(os.listdir(tmp_path)) == ["best.pt", "latest.pt"]


def _run_out_of_room(rank, folder):
    checkpoints = Checkpoints(folder, model=mlp(), extra=(extra := {}))
    checkpoints.save()
    extra["large"] = torch.zeros(10**6)
    for limit in (100, 10**5, 4 * 10**6):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
        with pytest.raises(OSError, match="earlier checkpoints are intact") as caught:
            checkpoints.save()
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        assert caught.value.errno == errno.EFBIG


def test_a_write_that_runs_out_of_room_loses_nothing_and_fails_on_every_rank(tmp_path):
    on_ranks(2, _run_out_of_room, tmp_path)
    assert os.listdir(tmp_path) == ["latest.pt"]
    with pytest.warns(UserWarning, match="saved by 2 ranks"):
        assert torch.equal(saved_weights(tmp_path), weights(mlp()))


def _disagree(rank, folder):
    with pytest.raises(UsageError, match=r"0\.5 on rank 0 and 1\.5 on rank 1"):
        Checkpoints(folder, best="max", model=mlp()).save(0.5 + rank)
    Checkpoints(folder / str(rank), model=mlp()).save()
    with pytest.raises(UsageError, match="rank 1 cannot see"):
        Checkpoints(folder / str(rank), model=mlp()).resume()


def test_a_rank_local_metric_or_folder_is_refused_and_only_rank_0_writes(tmp_path):
    on_ranks(2, _disagree, tmp_path)
    assert os.listdir(tmp_path) == ["0"]


def flip_a_weight(data):
    at = data.index(mlp()[0].weight.detach().numpy().tobytes())
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: b"text\r\n", flip_a_weight]
)
def test_a_damaged_file_gets_a_clear_error_and_changes_nothing(tmp_path, damage):
    Checkpoints(tmp_path, model=mlp()).save()
    path = tmp_path / "latest.pt"
    path.write_bytes(damage(path.read_bytes()))
    model = mlp(seed=1)
    with pytest.raises(UsageError, match=r"latest\.pt is damaged"):
        Checkpoints(tmp_path, model=model).resume()
    assert torch.equal(weights(model), weights(mlp(seed=1)))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (mlp().state_dict(), "not written by ammeter"),
        ({"format": "ammeter-checkpoint", "version": 2}, "upgrade ammeter"),
        ({"format": "ammeter-checkpoint", "version": 1}, "lacks epoch"),
        (Fraction(1, 2), "weights_only"),
    ],
)
def test_a_foreign_file_is_neither_loaded_nor_replaced(tmp_path, contents, message):
    torch.save(contents, tmp_path / "best.pt")
    before = (tmp_path / "best.pt").read_bytes()
    checkpoints = Checkpoints(tmp_path, best="max", model=mlp())
    for action in (checkpoints.load_best, lambda: checkpoints.save(1.0)):
        with pytest.raises(UsageError, match=message):
            action()
    assert (tmp_path / "best.pt").read_bytes() == before
    assert torch.equal(saved_weights(tmp_path), weights(mlp()))


@pytest.mark.parametrize(
    ("value", "message"), [(Fraction(1, 2), "fractions.Fraction"), (lambda: 0, "cannot be saved")]
)
def test_a_state_that_could_not_be_loaded_is_refused_at_once(tmp_path, value, message):
    checkpoints = Checkpoints(tmp_path, model=mlp(), extra=(extra := {}))
    checkpoints.save()
    extra["value"] = value
    with pytest.raises(UsageError, match=message):
        checkpoints.save()
    assert torch.equal(saved_weights(tmp_path), weights(mlp()))


def test_wrong_calls_are_refused(tmp_path):
    Checkpoints(tmp_path, model=mlp()).save()
    for message, action in {
        "from an earlier run": Checkpoints(tmp_path, model=mlp(seed=1)).save,
        "holds model, but not ema": Checkpoints(tmp_path, model=mlp(), ema=mlp()).resume,
        "model does not fit": Checkpoints(tmp_path, model=nn.Linear(1, 1)).resume,
        "nothing was saved with a metric": Checkpoints(tmp_path, model=mlp()).load_best,
        "which way is better": lambda: Checkpoints(tmp_path, model=mlp()).save(1.0),
        "'max' or 'min'": lambda: Checkpoints(tmp_path, best=True, model=mlp()),
        "name what to save": lambda: Checkpoints(tmp_path),
        "epoch has type int": lambda: Checkpoints(tmp_path, epoch=3),
        "needs a folder": lambda: Checkpoints(tmp_path / "latest.pt", model=mlp()),
        "only once": lambda: [[*b, *b] for _, b in Checkpoints(tmp_path, model=mlp()).epochs([1], 1)],
    }.items():
        with pytest.raises(UsageError, match=message):
            action()
    assert torch.equal(saved_weights(tmp_path), weights(mlp()))


def test_an_epoch_that_the_loop_caps_is_not_trained_again(tmp_path):
    def run(folder, dies_in=None):
        torch.manual_seed(0)
        model = nn.Linear(4, 4)
        step = Stepper(torch.optim.SGD(model.parameters(), 0.1))
        checkpoints = Checkpoints(folder, model=model, step=step)
        for epoch, batches in checkpoints.epochs(DataLoader(torch.randn(200, 4), 10, shuffle=True), 3):
            if epoch == dies_in:
                return None
            for x in itertools.islice(batches, 5):
                step((model(x) - x).square().mean())
            checkpoints.save()
        return step.updates, model.weight.tolist()

    run(tmp_path / "broken", dies_in=2)
    assert run(tmp_path / "broken") == run(tmp_path / "whole")
