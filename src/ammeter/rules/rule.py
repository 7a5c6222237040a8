"""What every rule is made of."""

import inspect
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from ammeter.base.sites import Site
from ammeter.observe.events import Event
from ammeter.rules.findings import Finding, Related, Severity

Handler = TypeVar("Handler", bound=Callable[[Any, Any], None])
_MOST_SITES = 20


@dataclass(frozen=True)
class Claim:
    """A finding, before all the rules' claims are weighed against each other."""

    finding: Finding
    explains: tuple[str, ...] = ()  # rules whose findings would only repeat this cause
    explains_ending: bool = False


def on(kind: type[Event]) -> Callable[[Handler], Handler]:
    """Have a rule's method called with every event of this type."""

    def subscribe(method: Handler) -> Handler:
        vars(method)["event"] = kind
        return method

    return subscribe


def site_from(stored: Any) -> Site | None:
    """A site that has been through JSON."""
    return Site(*stored) if stored else None


def plural(count: int, noun: str, nouns: str = "") -> str:
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


class Rule:
    """A subclass in `checks` is a rule. Its docstring says when it fires and when it does not."""

    name: ClassVar[str]
    severity: ClassVar[Severity]
    summary: ClassVar[str]
    why: ClassVar[str]
    fix: ClassVar[str]
    wrong: ClassVar[str]
    right: ClassVar[str]
    needs: ClassVar[str]  # what a run lacked, if this rule had no chance to fire

    def __init__(self) -> None:
        self.exercised = False
        self.finished = False  # the script ran to its own end
        self._claims: dict[Site | None, Claim] = {}

    def conclude(self) -> Iterable[Claim]:
        """Claims that rest on the run as a whole. It may be asked at any time, so it changes nothing."""
        return ()

    def share(self) -> Any:
        """JSON data for `compare`."""
        return None

    @classmethod
    def compare(cls, shares: Mapping[int, Any]) -> Iterable[Claim]:
        """Claims that rest on several ranks' `share`."""
        return ()

    def claims(self) -> list[Claim]:
        return [*self._claims.values(), *self.conclude()]

    def report(self, site: Site | None, message: str, **details: Any) -> None:
        """Make a claim now. A later one at the same site replaces it."""
        self.exercised = True
        if site in self._claims or len(self._claims) < _MOST_SITES:
            self._claims[site] = self.claim(site, message, **details)

    @property
    def has_reported(self) -> bool:
        return bool(self._claims)

    @classmethod
    def claim(
        cls,
        site: Site | None,
        message: str,
        *,
        severity: Severity | None = None,
        fix: str = "",
        related: Iterable[tuple[Site | None, str]] = (),
        ranks: Iterable[int] = (),
        explains: tuple[str, ...] = (),
        fatal: bool = False,
    ) -> Claim:
        others = tuple(Related(*other, text) for other, text in related if other and other != site)
        file, line = site or (None, None)
        severity = "error" if fatal else severity or cls.severity
        finding = Finding(
            cls.name, severity, file, line, message, cls.why, fix or cls.fix, others, tuple(ranks)
        )
        return Claim(finding, explains, fatal)

    @classmethod
    def page(cls) -> str:
        """The rule's help, as Markdown."""
        wrong, right = (textwrap.dedent(code).strip() for code in (cls.wrong, cls.right))
        return (
            f"# {cls.name}\n\n{cls.summary} Severity: {cls.severity}.\n\n"
            f"## When it fires\n\n{inspect.cleandoc(cls.__doc__ or '')}\n\n"
            f"## Why it hurts\n\n{cls.why}\n\n"
            f"## Fix\n\n{cls.fix}\n\n"
            f"Wrong:\n\n```python\n{wrong}\n```\n\nRight:\n\n```python\n{right}\n```\n"
        )
