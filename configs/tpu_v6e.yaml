# Google's TPU v6e, as a machine of the kind kea1. docs/tpu.md describes it, and docs/validation.md gives its errors.
# "datasheet" marks figures from JAX (jax/_src/pallas/mosaic/tpu_info.py) and Google's Cloud TPU pages.
# "fitted" marks what was set to match the measured rows that experiments/tpu.py names.
version: 1
kind: kea1
name: tpu_v6e
clock: 1.75GHz                  # assumed: with four arrays, this gives the datasheet's 918 TFLOP/s
cores: 1                        # datasheet
precision: bf16                 # assumed: that of the measurements
float_ends: bf16                # assumed: the same
energy: 7nm                     # assumed: Google does not give the process, and this is our newest table

mxu:
  rows: 256                     # datasheet
  cols: 256                     # datasheet
  arrays: 4                     # assumed: Google gives two and no clock
  banks: 2                      # assumed
  bf16_rate: 1                  # datasheet: what the peak needs
  int8_rate: 2                  # assumed
  efficiency: 0.9               # fitted
  unpacks: true                 # assumed
  int4_speedup: 1               # assumed
  max_rows: 2048                # assumed
  setup_cycles: 0               # assumed
  pipeline_depth: 256           # assumed: a side of the array
  load_setup_cycles: 0          # assumed
  load_bytes_per_cycle: 1024    # assumed: two rows of BF16 weights, for each array

dwu:                            # the chip has none, so this stands for the vector unit doing that work
  lanes: 1024                   # assumed
  macs_per_lane: 1              # assumed
  max_channels: 8192            # assumed
  setup_cycles: 8               # assumed
  pipeline_depth: 16            # assumed

vpu:
  general: true                 # assumed
  lanes: 2048                   # fitted: operations a cycle, on the datasheet's 8 x 128 lanes
  sublanes: 8                   # datasheet
  special_lanes: 1024           # assumed: one for each lane
  copy_bytes_per_cycle: 4096    # assumed: a register of 8 x 128 words
  max_pool_window: 32           # assumed
  max_pool_stride: 8            # assumed
  setup_cycles: 4               # assumed
  pipeline_depth: 16            # assumed

dma:
  engines: 2                    # assumed
  gb_s: 1640                    # assumed: one engine can fill the HBM port
  setup_cycles: 16              # assumed
  cycles_per_run: 0             # assumed: tensors lie in tiles, so strides are free

dram:
  model: hbm                    # datasheet
  gb_s: 1640                    # datasheet
  size: 32GiB                   # datasheet
  hbm:
    efficiency: 0.92            # fitted
    latency_ns: 100             # assumed

spm:
  size: 128MiB                  # datasheet
imem:
  size: 256MiB                  # assumed: a model is one program, as it is with the chip's loops
  built_size: 1MiB              # assumed: for energy and area

dispatch:
  queue_depth: 64               # assumed
  events: 32                    # assumed
  launch_us: 1.4                # fitted

compiler:
  step_size: 4MiB               # fitted
  preload_size: 96MiB           # fitted: read off the GEMMs, whose times jump at this size
  whole_scores: true            # assumed: masked scores are worked out too

host:
  ops_per_cycle: 16             # assumed
  call_cycles: 100000           # assumed

not_modelled:
  - the host's share of a call
  - links between chips
