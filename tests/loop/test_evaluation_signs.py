"""Which lines of a script that has not evaluated yet suggest that it will."""

import importlib
import sys
import textwrap

import pytest

from ammeter.base.sites import UserCode
from ammeter.loop.evaluation_signs import signs_in, switches_within_reach


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ("with torch.no_grad():\n    loss = model(x)", [1]),
        ("with torch.no_grad():\n    self.validate()", [1]),
        ("with torch.no_grad():\n    entropy = torch.logsumexp(x, -1) - (F.softmax(x) * x).sum()", []),
        ("def __init__(self):\n    with torch.no_grad():\n        self.reset()", []),
        ("with torch.no_grad():\n    for p in list(model.parameters()):\n        nn.init.zeros_(p)", []),
        ("with torch.no_grad():\n    model.forward(x)", [1]),
        ("@torch.inference_mode()\ndef test(): ...", [1]),
        ("def main():\n    model = build()\n    model.eval()\n    test(model)", [3]),
        ("def main():\n    model = build()\n    model.eval()\n    clean_up()", []),
        ("def main():\n    model = build()\n    test = lambda: model(x)\n    model.eval()\n    test()", [4]),
        ("def main():\n    model = build()\n    for _ in epochs:\n        model.eval()", [4]),
        ("def encode():\n    op.eval(feed_dict=given)\n    score()", []),
        ("def test():\n    model.eval()\n    score()", [2]),
    ],
)
def test_signs(tmp_path, source, lines):
    (path := tmp_path / "train.py").write_text(source)
    assert [sign.lines[0] for sign in signs_in(str(path))] == lines


def test_a_class_evaluates_only_once_it_has_an_instance(tmp_path, monkeypatch):
    source = """\
        class Validator:
            def run(self, model):
                model.eval()
        class Derived(Validator): ...
    """
    (path := tmp_path / "validating.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("validating")
    monkeypatch.setitem(sys.modules, "validating", sys.modules.pop("validating"))

    def lines():
        return [lines[0] for file, lines in switches_within_reach(UserCode()) if file == str(path)]

    assert lines() == []
    module.validator = module.Derived()
    assert lines() == [3]
