"""SMLAD kernels for the Cortex-M4 and Cortex-M7."""
