"""Turns a torch.profiler trace into a workload."""
