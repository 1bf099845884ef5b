"""PyTorch models: live modules, exported programs, .pt2 files, and transformers' architectures.

`exporting` and `archive` each give a `Program`, which is plain data. `reader` runs its steps through the `Tracer`,
which folds, converts or decomposes each ATen operator. PyTorch is imported only by the modules of this package.
"""
