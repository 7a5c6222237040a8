"""Makes a CUDA script run on the CPU with a named GPU's types, arithmetic and refusals."""
