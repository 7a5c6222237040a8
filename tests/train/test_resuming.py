import shutil
from pathlib import Path

import pytest
import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import ammeter
from tests.train.models import mlp
from tests.train.ranks import on_ranks
from tests.train.resumable import Cut, train

SAVES = 18  # three epochs of five batches and one evaluation


def assert_resumes_exactly(folder, cuts, **options):
    """Each run is cut off after `cuts[i]` more saves, and the next starts from other seeds."""
    *expected, saves = train(folder / "unbroken", **options)
    assert saves == SAVES
    for seed, cut in enumerate(cuts):
        with pytest.raises(Cut):
            train(folder / "broken", cut=cut, seed=seed, **options)
    *resumed, saves = train(folder / "broken", seed=99, **options)
    assert saves == SAVES - sum(cuts)
    assert resumed == expected


@pytest.mark.parametrize("options", [{}, {"half": True}, {"own_generator": True}], ids=str)
def test_a_run_cut_off_after_every_single_save_is_bit_identical(tmp_path, options):
    assert_resumes_exactly(tmp_path, [1] * SAVES, **options)


def test_loader_workers_resume_their_random_augmentations(tmp_path):
    assert_resumes_exactly(tmp_path, [9], num_workers=2)


@pytest.mark.cuda_build
def test_a_fused_prefetching_run_on_the_gpu_is_bit_identical(cuda, tmp_path):
    assert_resumes_exactly(tmp_path, [1, 2, 2, 1, 4], device="cuda")


def _resume_on_ranks(rank, folder, sharded):
    from torch.distributed.fsdp import fully_shard

    assert_resumes_exactly(folder, [1, 1, 4, 3], wrap=fully_shard if sharded else DistributedDataParallel)


@pytest.mark.parametrize("sharded", [False, True], ids=["ddp", "fsdp"])
def test_three_ranks_resume_exactly_and_one_process_can_go_on(tmp_path, sharded):
    on_ranks(3, _resume_on_ranks, tmp_path, sharded)
    assert sorted(path.name for path in (tmp_path / "broken").iterdir()) == ["best.pt", "latest.pt"]
    saved = torch.load(tmp_path / "broken" / "latest.pt", weights_only=True)
    assert len(saved["ranks"]) == 3
    with pytest.warns(UserWarning, match="saved by 3 ranks and this job has 1"):
        final, _, saves = train(tmp_path / "broken")
    assert saves == 0
    assert final == torch.cat([tensor.flatten() for tensor in saved["state"]["model"].values()]).tolist()


def test_persistent_workers_keep_the_order_and_warn_of_the_rest(tmp_path):
    def order(folder, cut=None):
        torch.manual_seed(0)
        loader = DataLoader(range(8), 2, shuffle=True, num_workers=1, persistent_workers=True)
        log = {"seen": []}
        checkpoints = ammeter.Checkpoints(folder, log=log)
        for _, batches in checkpoints.epochs(loader, 2):
            for indices in batches:
                log["seen"] += indices.tolist()
                checkpoints.save()
                if len(log["seen"]) == cut:
                    return None
        return log["seen"]

    order(tmp_path / "broken", cut=12)
    with pytest.warns(UserWarning, match="persistent workers"):
        assert order(tmp_path / "broken") == order(tmp_path / "unbroken")


def test_a_loop_without_epochs_resumes_its_random_numbers(tmp_path):
    def draws(count):
        state = {"draws": []}
        generator = torch.Generator()
        checkpoints = ammeter.Checkpoints(tmp_path / str(folder), state=state, generator=generator)
        if not checkpoints.resume():
            torch.manual_seed(0)
        while len(state["draws"]) < count:
            state["draws"].append((torch.rand(1).item(), torch.rand(1, generator=generator).item()))
            checkpoints.save()
        return state["draws"]

    folder = "unbroken"
    expected = draws(6)
    folder = "broken"
    assert [draws(count) for count in (2, 4, 6)][-1] == expected


def test_a_loader_that_shrank_goes_on_with_the_next_epoch(tmp_path):
    checkpoints = ammeter.Checkpoints(tmp_path, model=mlp())
    _, batches = next(checkpoints.epochs(range(9), 2))
    for index in batches:
        if index == 5:
            break
    checkpoints.save()
    resumed = ammeter.Checkpoints(tmp_path, model=mlp())
    assert [(epoch, len(rest), list(rest)) for epoch, rest in resumed.epochs(range(9), 1)] == [
        (0, 3, [6, 7, 8])
    ]
    with pytest.warns(UserWarning, match="now has only 2"):
        epochs = ammeter.Checkpoints(tmp_path, model=mlp()).epochs(range(2), 2)
        assert [list(rest) for _, rest in epochs] == [[], [0, 1]]


def test_a_checkpoint_of_format_1_still_opens_and_resumes(tmp_path):
    """Release 0.1.0 wrote it, in `train(folder, cut=9, half=True)`. Never write it again."""
    shutil.copy(Path(__file__).with_name("format-1.pt"), tmp_path / "latest.pt")
    final, losses, saves = train(tmp_path, seed=99, half=True)
    assert saves == SAVES - 9
    # Not to the bit, as processors and releases of torch round differently.
    assert losses == pytest.approx([0.9402, 0.8902, 0.7898], rel=0.01)
    assert final[:4] == pytest.approx([0.0138, 0.2681, -0.3943, -0.3503], abs=2e-3)
