"""The named causes of a slow step. Each is a function from a workload to a finding, or to None."""

from ammeter.profile.causes import (
    alignment,
    attention,
    casts,
    communication,
    convolutions,
    float32,
    host,
    layout,
    loader,
    optimizer,
    transfers,
    upsampling,
)
from ammeter.profile.results import Finding
from ammeter.profile.workload import Workload

_CAUSES = (
    loader.input_bound,
    host.launch_bound,
    host.host_syncs,
    host.host_work,
    transfers.slow_transfers,
    communication.exposed_communication,
    float32.float32_products,
    alignment.misaligned_sizes,
    layout.layout_conversions,
    convolutions.few_channel_convolutions,
    convolutions.strided_convolutions,
    convolutions.transposed_convolutions,
    upsampling.upsampling_backward,
    attention.unfused_attention,
    casts.casts_and_scaling,
    optimizer.unfused_optimizer,
)


def find_causes(work: Workload) -> tuple[Finding, ...]:
    """The largest share of the step first."""
    findings = filter(None, (cause(work) for cause in _CAUSES))
    return tuple(sorted(findings, key=lambda finding: -finding.share))
