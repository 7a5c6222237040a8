"""Acts when the script imports a module, so that nothing is imported earlier than the script would."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ammeter.base.patching import Patches

Around = Callable[[ModuleType], AbstractContextManager[object]]


class ImportWatcher:
    def __init__(self, patches: Patches) -> None:
        self._watched: dict[str, Around] = {}
        self._preludes: dict[str, Callable[[], object]] = {}
        sys.meta_path.insert(0, self)
        patches.callback(sys.meta_path.remove, self)

    def around(self, name: str, context: Around) -> None:
        """Run the module's body inside `context(module)`. `package.*` stands for all that it holds."""
        self._watched[name] = context

    def before(self, name: str, prelude: Callable[[], object]) -> None:
        """Call this once, before the module is looked for."""
        self._preludes[name] = prelude

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if prelude := self._preludes.pop(name, None):
            prelude()
        context = self._watched.get(name) or self._watched.get(name.partition(".")[0] + ".*")
        if context is None and prelude is None:
            return None
        for finder in sys.meta_path:
            if finder is not self and (spec := finder.find_spec(name, path, target)):
                if context is not None and spec.loader is not None:
                    spec.loader = _Loader(spec.loader, context)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any, context: Around) -> None:
        self._loader = loader
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        with self._context(module):
            self._loader.exec_module(module)
