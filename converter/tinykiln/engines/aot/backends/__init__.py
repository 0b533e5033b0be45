"""One folder for each instruction set, with its kernels, costs and templates."""
