"""Joins the supervisors that `torchrun -m ammeter check` starts, one per rank, on any number of hosts."""

import json
import os
import time
from contextlib import suppress
from datetime import timedelta

from torch.distributed import PrefixStore, TCPStore

from ammeter.base.errors import UsageError
from ammeter.launch.records import Ending, Record

_PATIENCE = 60.0  # for a supervisor's last word, once every script has ended or been asked to
_TIMEOUT = timedelta(seconds=120)


def _opening_of_paths_in(folder: str) -> str:
    """As they are spelt in JSON."""
    return json.dumps(os.path.join(folder, ""))[:-1]


class Peers:
    """Talks through torchrun's own store. If that store is lost, the report covers the ranks heard from."""

    def __init__(self) -> None:
        self.rank, self._size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        # Where torchrun's agent serves no store, rank 0 of the script would. We outlive it, so we do.
        serve = self.rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
        os.environ["TORCHELASTIC_USE_AGENT_STORE"] = "True"
        try:
            store = TCPStore(address, port, is_master=serve, timeout=_TIMEOUT, wait_for_workers=False)
        except RuntimeError as error:
            raise UsageError(f"cannot reach torchrun's store at {address}:{port}: {error}") from None
        self._store = PrefixStore(f"ammeter/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)

    def _has(self, *keys: str) -> bool:
        try:
            return self._store.check(list(keys))
        except RuntimeError:
            return False

    def _set(self, key: str, value: str = "") -> None:
        with suppress(RuntimeError):
            self._store.set(key, value)

    def _everyone(self, topic: str) -> list[str]:
        return [f"{topic}/{rank}" for rank in range(self._size)]

    def _wait(self, keys: list[str], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with suppress(RuntimeError):
            while not self._store.check(keys) and time.monotonic() < deadline:
                time.sleep(0.05)

    def share_overlay(self, scratch: str) -> str:
        """One overlay for each host, so that a rank can read what its neighbour wrote."""
        key = f"overlay/{os.environ.get('GROUP_RANK', 0)}"
        if os.environ.get("LOCAL_RANK", "0") == "0":
            self._store.set(key, scratch)
        return os.fsdecode(self._store.get(key))

    def announce_halt(self) -> None:
        self._set("halted")
        self._set(f"ended/{self.rank}")

    def any_halted(self) -> bool:
        return self._has("halted")

    def any_working(self) -> bool:
        return not self._has(*self._everyone("ended"))

    def exchange(self, records: list[Record], timed_out: bool) -> tuple[list[Record], bool]:
        """Everyone's records, and whether anyone reached the time limit."""
        here = _opening_of_paths_in(os.getcwd())
        self._set(f"ended/{self.rank}")
        self._set(
            f"records/{self.rank}", json.dumps([[record.dumps() for record in records], timed_out, here])
        )
        keys = self._everyone("records")
        # A rank may work on alone for long, but not once the job has halted.
        with suppress(RuntimeError):
            while not self._store.check(keys) and not self._store.check(["halted"]):
                time.sleep(0.05)
        self._wait(keys, _PATIENCE)
        gathered = list(records)
        for rank, key in enumerate(keys):
            if rank == self.rank:
                continue
            if self._has(key):
                texts, late, there = json.loads(self._store.get(key))
                # A host may keep the project elsewhere, and its findings are on the same lines all the same.
                gathered += [Record.loads(text.replace(there, here)) for text in texts]
                timed_out |= late
            else:
                lost = Ending("crashed", "Its host or its supervisor was lost.", rank=rank)
                gathered.append(Record(0, -1, True, rank, ending=lost, ended_at=time.time()))
        return gathered, timed_out

    def leave(self) -> None:
        """Wait for the report to be written: torchrun ends every rank as soon as one exits with an error."""
        self._set(f"left/{self.rank}")
        self._wait(self._everyone("left"), 20.0)
