"""NCCL's place is taken by gloo."""

from ammeter.base.patching import Patches
from ammeter.virtual.machine import Machine


def install(patches: Patches, machine: Machine) -> None:
    pass
