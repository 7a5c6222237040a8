"""Reads a Chrome trace one event at a time, so that memory does not follow the size of the file."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ammeter.base.errors import UsageError

MAX_CHARACTERS = 16 * 2**30  # after decompression
MAX_VALUE_CHARACTERS = 32 * 2**20  # of one event, or of one field beside the events
MAX_DEPTH = 256
CHUNK = 2**20

_SPACE = re.compile(r"[ \t\r\n]*")
_COMMA = re.compile(r"[ \t\r\n]*,[ \t\r\n]*")
_STRING_OR_BRACKET = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[\[\]{}]', re.DOTALL)
_LONGEST_TOKEN = 16
_CUT_TOKEN = re.compile(r"[\w.+\\-]{0,16}")  # the start of a word, a number or an escape
_decode = json.JSONDecoder(strict=False).raw_decode  # the profiler leaves control characters in names


def stream_events(path: Path, header: dict[str, Any], fields: frozenset[str]) -> Iterator[Any]:
    """Yield each element of `traceEvents`, and copy the top-level `fields` into `header`."""
    try:
        with ExitStack() as stack:
            yield from _Scanner(_open_text(path, stack), path).document(header, fields)
    except EOFError:
        raise UsageError(f"{path} is truncated: its gzip stream ends early") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise UsageError(f"{path} is a damaged gzip file: {error}") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from None


def _open_text(path: Path, stack: ExitStack) -> io.TextIOWrapper:
    raw: Any = stack.enter_context(path.open("rb"))
    if raw.peek(2).startswith(b"\x1f\x8b"):
        raw = stack.enter_context(gzip.GzipFile(fileobj=raw))
    is_utf16 = raw.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Paths and kernel names reach the file as raw bytes, so one bad byte must not cost the whole trace.
    text = io.TextIOWrapper(raw, "utf-16" if is_utf16 else "utf-8-sig", errors="replace", newline="")
    return stack.enter_context(text)


class _Scanner:
    def __init__(self, source: io.TextIOWrapper, path: Path) -> None:
        self._source = source
        self._path = path
        self._text = ""
        self._at = 0
        self._dropped = 0  # characters before the buffer

    def document(self, header: dict[str, Any], fields: frozenset[str]) -> Iterator[Any]:
        first = self._peek()
        if not first:
            raise UsageError(f"{self._path} is empty")
        if first == "[":
            yield from self._array()
        elif first == "{":
            yield from self._object(header, fields)
        else:
            raise UsageError(f"{self._path} is not a torch.profiler trace: it is not a JSON object")
        if self._peek():
            raise self._malformed("more text follows the end of the trace", self._at)

    def _object(self, header: dict[str, Any], fields: frozenset[str]) -> Iterator[Any]:
        has_events = False
        self._take("{")
        more = self._peek() != "}" or not self._take("}")
        while more:
            key = self._value()
            self._take(":")
            if key == "traceEvents" and self._peek() == "[":
                has_events = True
                yield from self._array()
            else:
                value = self._value()
                if isinstance(key, str) and key in fields:
                    header[key] = value
            more = self._take(",}") == ","
        if not has_events:
            raise UsageError(f"{self._path} is not a torch.profiler trace: it has no list of traceEvents")

    def _array(self) -> Iterator[Any]:
        self._take("[")
        while self._peek() != "]":  # also after a comma, which the Chrome format allows
            yield self._value()
            yield from self._buffered_elements()
            if self._take(",]") == "]":
                return
        self._take("]")

    def _buffered_elements(self) -> Iterator[Any]:
        """The fast path: further elements, up to the first that is cut off or wrong."""
        text, at = self._text, self._at
        safe_end = len(text) - _LONGEST_TOKEN
        while comma := _COMMA.match(text, at):
            try:
                value, end = _decode(text, comma.end())
            except (ValueError, RecursionError):
                break
            if end > safe_end:
                break
            if end - at > 2 * MAX_DEPTH:
                self._check_limits(at, end)
            at = end
            yield value
        self._at = at

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not (error.msg.startswith("Unterminated") or _CUT_TOKEN.fullmatch(self._text, error.pos)):
                    raise self._malformed(error.msg, error.pos) from None
                self._check_limits(self._at, len(self._text))
                if not self._read_more():
                    raise self._truncated() from None
            except RecursionError:
                raise self._too_deep() from None
            except ValueError:
                raise self._malformed("a number is too long", self._at) from None
            else:
                self._check_limits(self._at, end)
                # A number that ends with the buffer may go on in the next chunk.
                if len(self._text) - end >= _LONGEST_TOKEN or not self._read_more():
                    self._at = end
                    return value

    def _check_limits(self, start: int, end: int) -> None:
        if end - start > MAX_VALUE_CHARACTERS:
            raise UsageError(
                f"{self._path} holds one value larger than the limit of {MAX_VALUE_CHARACTERS / 2**20:g} MiB"
            )
        if self._text.count("[", start, end) + self._text.count("{", start, end) <= MAX_DEPTH:
            return
        depth = 0
        for token in _STRING_OR_BRACKET.finditer(self._text, start, end):
            mark = self._text[token.start()]
            depth += (mark in "[{") - (mark in "]}")
            if depth > MAX_DEPTH:
                raise self._too_deep()

    def _read_more(self) -> bool:
        # Doubling keeps the retries on one long value linear.
        more = self._source.read(max(CHUNK, len(self._text) - self._at))
        if not more:
            return False
        self._dropped += self._at
        self._text, self._at = self._text[self._at :] + more, 0
        if self._dropped + len(self._text) > MAX_CHARACTERS:
            raise UsageError(
                f"{self._path} is larger than the limit of {MAX_CHARACTERS / 2**30:g} GiB uncompressed; "
                "record fewer steps"
            )
        return True

    def _peek(self) -> str:
        """The next character that is not white space, or "" at the end of the file."""
        while True:
            if space := _SPACE.match(self._text, self._at):
                self._at = space.end()
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _take(self, allowed: str) -> str:
        mark = self._peek()
        if _CUT_TOKEN.fullmatch(self._text, self._at):  # nothing, or the rest of a number such as "1."
            raise self._truncated()
        if mark not in allowed:
            raise self._malformed(f"expected {' or '.join(map(repr, allowed))}", self._at)
        self._at += 1
        return mark

    def _truncated(self) -> UsageError:
        return UsageError(
            f"{self._path} is truncated: it ends inside its JSON. Did the profiler finish writing it?"
        )

    def _too_deep(self) -> UsageError:
        return UsageError(f"{self._path} nests its JSON deeper than the limit of {MAX_DEPTH} levels")

    def _malformed(self, reason: str, at: int) -> UsageError:
        return UsageError(f"{self._path} is not valid JSON at character {self._dropped + at:,}: {reason}")
