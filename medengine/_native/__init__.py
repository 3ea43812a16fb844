"""Compiled kernels, one module per folder of csrc/. Use them through `medengine.ops`."""
