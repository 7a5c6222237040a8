"""Every rule, found by its file in `checks`. Importing this does not import torch."""

import pkgutil
from importlib import import_module

from ammeter.rules import checks
from ammeter.rules.rule import Rule


def _discover() -> dict[str, type[Rule]]:
    rules = {}
    for entry in pkgutil.iter_modules(checks.__path__):
        module = import_module(f"{checks.__name__}.{entry.name}")
        for value in vars(module).values():
            if isinstance(value, type) and issubclass(value, Rule) and value.__module__ == module.__name__:
                rules[value.name] = value
    return dict(sorted(rules.items()))


RULES = _discover()
