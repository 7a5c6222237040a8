import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ammeter.cli import main
from ammeter.profile.causes import __file__ as causes_file
from tests.browser import open_page
from tests.profile.scripts import HEAD, line_of, training
from tests.profile.traces import ALL_REDUCE, PLAIN_GEMM, repeated

DOCS = (Path(__file__).parents[2] / "docs" / "profile.md").read_text()
HOSTILE = "<img src=x onerror=alert(1)>[bold]\x1b[2J"


@pytest.fixture
def ammeter(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        with pytest.raises(SystemExit) as ended:
            main(["profile", *map(str, words)])
        out, err = capsys.readouterr()
        return ended.value.code, " ".join(out.split()), err

    return run


def slow_step(run):
    run.load(3000)
    with run.frame("train.py(7): main"), run.frame(f"nn.Module: {HOSTILE}"):
        run.op("mm", 5000, PLAIN_GEMM, [[4096, 2048], [2048, 2048]])
        with run.backward():
            run.compute(1500)
    run.launch(ALL_REDUCE, 500)
    run.sync()


def test_a_trace_on_the_terminal_and_as_json(ammeter, tmp_path):
    path = repeated(slow_step).save(tmp_path / "my trace é.json.gz")
    code, out, _ = ammeter("--json", "before.json", "--trace", path)
    assert code == 0
    assert re.search(r"1\. float32-products 50% of the step, at most 1\.9\dx .* 2\. input-bound", out)
    assert "train.py:7 in <img src=x onerror=alert(1)>[bold]\\x1b[2J" in out
    report = json.loads((tmp_path / "before.json").read_text())
    expected = {"schema": 1, "steps": 4, "kernel_count": 12, "kernel_time_us": 28_000}
    assert expected.items() <= report.items()
    assert report["tensor_core_share"] == pytest.approx(1500 / 7000)
    assert report["gpu_busy_share"] == pytest.approx(28 / 37, abs=0.005)
    assert ammeter("--trace", path, "--json=after.json")[0] == 0
    assert json.loads((tmp_path / "after.json").read_text()) == report


def test_a_folder_of_ranks(ammeter, tmp_path):
    (tmp_path / "ranks").mkdir()
    for rank in range(3):
        repeated(slow_step, rank=rank, world_size=3).save(tmp_path / "ranks" / f"{9 - rank}.json")
    code, out, _ = ammeter("--trace", "ranks", "--json", "out.json")
    assert code == 0
    assert "3 ranks of one job" in out
    assert out.count("input-bound ranks 0 to 2:") == 1
    assert [each["rank"] for each in json.loads((tmp_path / "out.json").read_text())["traces"]] == [0, 1, 2]


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ((), "name the script"),
        (("--trace",), "name a trace"),
        (("--trace", "absent.json"), "No such file"),
        (("--trace", "empty"), "holds no .json"),
        (("--trace", "t.json", "--json"), "needs a file's name"),
        (("--trace", "t.json", "--json", "t.json"), "will not write a report over"),
        (("--trace", ".", "--html", "t.json"), "will not write a report over"),
        (("--json", "t.json", "--trace", "other.json"), "will not write a report over"),
        (("--trace", "t.json", "--gpu", "t4"), "--gpu cannot be used with --trace"),
        (("--gpu", "t4", "--trace", "t.json"), "for a script"),
        (("t.json",), "put --trace before it"),
        (("absent.py",), "no such script"),
        (("--gpu", "v1000", "train.py"), "unknown GPU"),
        (("--time-limit", "0", "train.py"), "must be above 0"),
    ],
)
def test_a_wrong_call_gets_one_line_and_loses_nothing(ammeter, tmp_path, words, reason):
    (tmp_path / "empty").mkdir()
    (tmp_path / "train.py").touch()
    repeated(slow_step).save(tmp_path / "other.json")
    before = repeated(slow_step).save(tmp_path / "t.json").read_bytes()
    code, out, err = ammeter(*words)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert reason in err
    assert (tmp_path / "t.json").read_bytes() == before


def test_a_trace_is_read_without_torch(tmp_path):
    repeated(slow_step).save(tmp_path / "t.json")
    program = "import sys; sys.modules['torch'] = None; from ammeter.cli import main; main(sys.argv[1:])"
    words = ["profile", "--html", "t.html", "--trace", "t.json"]
    subprocess.run([sys.executable, "-c", program, *words], cwd=tmp_path, check=True, timeout=120)
    assert (tmp_path / "t.html").exists()


@pytest.mark.filterwarnings("ignore")
def test_the_documented_recording_works_and_a_cpu_only_trace_is_called_one(ammeter):
    import torch

    if torch.cuda.is_available():
        pytest.skip("needs a machine on which the profiler finds no GPU")
    (example,) = re.findall(r"```python\n(.*?)```", DOCS, re.DOTALL)
    exec(example, {"loader": torch.utils.data.DataLoader(range(20)), "train_step": lambda batch: batch * 2})
    code, out, _ = ammeter("--trace", "traces")
    assert code == 0
    assert "CPU-only: 4 steps" in out
    assert "No named cause" not in out


def test_the_docs_list_every_cause():
    package = Path(causes_file).parents[1]
    source = "".join(path.read_text() for path in [*package.glob("causes/*.py"), package / "trace/ranks.py"])
    named = set(
        re.findall(r'^\s*(?:return cost\.finding\()?"([a-z0-9]+(?:-[a-z]+)*)",(?: message|$)', source, re.M)
    )
    assert named == set(re.findall(r"^\| `([a-z0-9-]+)` \|", DOCS, re.M))


def test_the_page_in_a_browser(ammeter, tmp_path):
    for rank in (0, 1):
        repeated(slow_step, rank=rank).save(tmp_path / f"{rank}.json")
    assert ammeter("--html", "one.html", "--trace", "0.json")[0] == 0
    assert ammeter("--html", "two.html", "--trace", "0.json", "1.json")[0] == 0
    with open_page(tmp_path / "one.html") as page:
        assert page.texts(".card h3 b")[:2] == ["float32-products", "input-bound"]
        widths = page.evaluate(
            "[...document.querySelectorAll('.breakdown rect')].map(e => e.getBBox().width)"
        )
        assert [width / sum(widths) for width in widths] == pytest.approx(
            [0.3, 0, 0, 0.05, 0.15, 0.5], abs=0.01
        )
        assert (len(page.texts(".roofline circle")), len(page.texts(".roofline polyline"))) == (2, 2)
        assert "<img src=x onerror=alert(1)>" in page.texts(".card li")[0]
        assert page.texts("img") == []
        page.resize(400)
        assert page.problems() == []
        page.load(tmp_path / "two.html")
        assert (page.texts("h1"), len(page.texts(".breakdown"))) == (["2 ranks of one job"], 2)
        assert page.problems() == []


def test_a_script_runs_unmodified_and_write_protected(ammeter, tmp_path):
    source = training(steps=10**9, setup="import sys; assert sys.argv[1:] == ['--json', 'theirs']")
    source += "    torch.save(model.state_dict(), 'best.pt')\n    loss.item()\n"
    (tmp_path / "train.py").write_text(source)
    (tmp_path / "best.pt").write_text("ninety epochs")
    code, out, _ = ammeter(
        "--gpu", "T4", "--json", "p.json", "--html", "p.html", "train.py", "--json", "theirs"
    )
    assert code == 0
    assert "train.py: an estimate for Tesla T4" in out
    assert f"train.py:{line_of(source, 'loss.item()')} .item() 1" in out
    assert (tmp_path / "best.pt").read_text() == "ninety epochs"
    report = json.loads((tmp_path / "p.json").read_text())
    assert [each["precision"] for each in report["variants"]] == ["fp32", "fp16"]
    assert "Roofline (estimate)" in (tmp_path / "p.html").read_text()


def test_a_script_that_dies_early_is_not_given_a_profile(ammeter, tmp_path):
    (tmp_path / "train.py").write_text("raise KeyError('no data')\n")
    code, out, err = ammeter("train.py")
    assert (code, out) == (3, "")
    assert "no data" in err
    assert "needs two optimizer steps" in err


@pytest.mark.gpu
def test_a_real_gpu_measures_and_traces(ammeter, tmp_path):
    source = f"""{HEAD}
class Slow(TensorDataset):
    def __getitem__(self, index):
        time.sleep(0.001)
        return super().__getitem__(index)
model = nn.Sequential(nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 8)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
for (x,) in DataLoader(Slow(torch.randn(20_000, 1024)), batch_size=32):
    model(x.cuda()).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
    (tmp_path / "train.py").write_text(source)
    assert ammeter("--json", "p.json", "train.py")[0] == 0
    report = json.loads((tmp_path / "p.json").read_text())
    written, cached, mixed = report["variants"]
    assert not report["estimated"]
    assert cached["step_time_us"] < 32_000 < written["step_time_us"]
    assert mixed["precision"] in ("fp16", "bf16")
    assert mixed["peak_memory_bytes"] > 4 * 1024**2
    first = report["findings"][0]
    assert (first["cause"], first["line"]) == ("input-bound", line_of(source, "in DataLoader"))
    assert "Sequential.0" in {row["module"] for row in report["products"] if row["backward"]}


@pytest.mark.gpu
@pytest.mark.parametrize("autocast", [False, True])
def test_a_real_gpus_kernels_are_recognised(ammeter, tmp_path, autocast):
    (tmp_path / "train.py").write_text(training("nn.Linear(4096, 4096)", (4096, 4096), autocast=autocast))
    assert ammeter("--json", "p.json", "train.py")[0] == 0
    report = json.loads((tmp_path / "p.json").read_text())
    assert (report["tensor_core_share"] > 0.2) == autocast
    assert ("float32-products" in [finding["cause"] for finding in report["findings"]]) != autocast


def test_updates_written_by_hand_are_steps(ammeter, tmp_path):
    (tmp_path / "train.py").write_text(
        "import torch\nmodel = torch.nn.Linear(4, 1).cuda()\nfor _ in range(30):\n"
        "    model(torch.randn(8, 4).cuda()).square().mean().backward()\n"
        "    for p in model.parameters():\n        p.data -= 0.01 * p.grad\n        p.grad = None\n"
    )
    code, out, _ = ammeter("--json", "p.json", "train.py")
    assert code == 0 and "train.py: an estimate for" in out
    written, mixed = json.loads((tmp_path / "p.json").read_text())["variants"]
    assert written["activation_bytes"] >= 8 * 4 and mixed["precision"] == "bf16"


@pytest.mark.gpu
def test_updates_written_by_hand_are_timed_without_a_sync(ammeter, tmp_path):
    (tmp_path / "train.py").write_text(
        "import torch\nmodel = torch.nn.Linear(64, 8).cuda()\nx = torch.randn(8, 64).cuda()\nwhile True:\n"
        "    model(x).square().mean().backward()\n"
        "    for p in model.parameters():\n        p.data -= 0.01 * p.grad\n        p.grad = None\n"
    )
    assert ammeter("--json", "p.json", "train.py")[0] == 0
    assert json.loads((tmp_path / "p.json").read_text())["syncs"] == []
