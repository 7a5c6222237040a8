import importlib
import subprocess
import sys

import pytest
import torch

from ammeter.compat.apex import supply


def test_supply_says_whether_it_was_used_and_undoes_everything():
    with supply() as supplied:
        assert not supplied.used
        from apex import amp

        model = torch.nn.Linear(1, 1)
        _, optimizer = amp.initialize(model, torch.optim.SGD(model.parameters()))
        assert supplied.used and model(torch.ones(1)).dtype == torch.float16
    assert model(torch.ones(1)).dtype == torch.float32 and torch.is_autocast_cache_enabled()
    assert "step" not in vars(optimizer)
    assert not [name for name in sys.modules if name.partition(".")[0] == "apex"]


@pytest.mark.parametrize(
    "statement",
    [
        "import apex; found = apex.amp.initialize",
        "import apex.amp as amp; found = amp.scale_loss",
        "from apex.fp16_utils import *; found = FP16_Optimizer",
        "from apex.parallel.distributed import DistributedDataParallel as found",
        "from apex.normalization.fused_layer_norm import FusedLayerNorm as found",
        "import apex; found = apex.normalization.fused_layer_norm.FusedLayerNorm",
        "from ammeter.compat.apex import amp; found = amp.initialize",
        "from ammeter.compat import apex; found = apex.optimizers.FusedAdam",
    ],
)
def test_each_spelling_finds_ours(statement):
    with supply():
        exec(statement, names := {"__name__": "__main__"})
    assert names["found"].__module__.startswith("ammeter.compat.apex.")


@pytest.mark.parametrize(
    ("statement", "replacement"),
    [
        ("from apex.optimizers import FusedLAMB", "timm.optim.Lamb"),
        ("from apex.normalization import FusedRMSNorm", "torch.nn.RMSNorm"),
        ("from apex.parallel.LARC import LARC", "timm.optim.Lars"),
        ("from apex import pyprof", "ammeter profile"),
        ("import apex.contrib.xentropy", "install NVIDIA's Apex"),
        ("from apex.fp16_utils import prep_param_lists", "ammeter.Stepper"),
        ("from apex import amp; amp._amp_state", "amp.state_dict"),
        ("from apex import unheard_of", "ammeter.Stepper"),
    ],
)
def test_anything_else_names_its_replacement(statement, replacement):
    with supply(), pytest.raises(ImportError, match=replacement):
        exec(statement, {"__name__": "__main__"})


@pytest.fixture
def packages(tmp_path, monkeypatch):
    """Writes files into a site-packages folder on the path."""
    folder = tmp_path / "site-packages"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)

    def install(files):
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True, parents=True)
            (folder / name).write_text(text)
        importlib.invalidate_caches()

    yield install
    for name in [name for name in sys.modules if name.partition(".")[0] in ("apex", "prober")]:
        del sys.modules[name]


def test_an_installed_apex_keeps_what_it_has_and_gains_what_it_lost(packages):
    packages({"apex/__init__.py": "", "apex/optimizers.py": "FusedLAMB = 'real'"})
    with supply() as supplied:
        import apex.optimizers

        assert apex.optimizers.FusedLAMB == "real" and not supplied.used and not hasattr(apex, "mlp")
        assert apex.amp.initialize.__module__ == "ammeter.compat.apex.amp" and supplied.used


def test_an_apex_that_still_has_amp_is_left_alone(packages):
    packages({"apex/__init__.py": "", "apex/amp/__init__.py": "initialize = 'real'"})
    with supply() as supplied:
        from apex import amp

        assert amp.initialize == "real" and not supplied.used


def test_a_cloned_repository_named_apex_is_no_installation(packages):
    packages({"apex/setup.py": ""})
    with supply() as supplied:
        from apex import amp

        assert callable(amp.initialize) and supplied.used


def test_a_library_that_probes_for_apex_does_not_find_it(packages):
    packages({"prober.py": "import importlib.util\nfound = importlib.util.find_spec('apex')"})
    with supply() as supplied:
        import prober

        assert prober.found is None and not supplied.used


def test_one_import_line_is_enough_and_costs_no_torch():
    script = "import ammeter.compat.apex\nimport apex, sys\nprint(apex.__name__, 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["apex", "False"]
