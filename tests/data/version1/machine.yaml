# KEA-1, the statically scheduled int8 NPU of https://github.com/riskywindow/KEA.
# No silicon exists. "datasheet" marks the figures of its published ISA and timing model.
version: 1
kind: kea1
name: kea1
clock: 1GHz                     # datasheet

mxu:                            # weight-stationary array
  rows: 16                      # datasheet: inputs summed in one pass (K)
  cols: 16                      # datasheet: outputs of one pass (N)
  banks: 2                      # datasheet
  int4_speedup: 2               # datasheet: int4 rows a cycle
  max_rows: 2048                # datasheet: activation rows in one MATMUL
  setup_cycles: 4               # datasheet
  pipeline_depth: 32            # datasheet
  load_setup_cycles: 2          # datasheet
  load_bytes_per_cycle: 32      # datasheet: the weight port

dwu:                            # depthwise unit
  lanes: 16                     # datasheet
  macs_per_lane: 8              # datasheet
  max_channels: 4096            # datasheet
  setup_cycles: 8               # datasheet
  pipeline_depth: 12            # datasheet

vpu:                            # requantise, add, pool, copy
  lanes: 16                     # datasheet: elements a cycle
  copy_bytes_per_cycle: 32      # datasheet
  max_pool_window: 32           # datasheet
  max_pool_stride: 8            # datasheet
  setup_cycles: 4               # datasheet
  pipeline_depth: 8             # datasheet

dma:
  engines: 2                    # datasheet
  bytes_per_cycle: 16           # datasheet: the most that one engine moves
  setup_cycles: 16              # datasheet
  cycles_per_run: 2             # datasheet: further set-up for each contiguous run

dram:
  model: ideal                  # datasheet: no rows, refresh or turnaround
  bytes_per_cycle: 16           # datasheet: one port, shared by the engines
  size: 4GiB                    # datasheet

spm_a:
  size: 256KiB                  # datasheet: activations
spm_w:
  size: 256KiB                  # datasheet: weights and parameter records
acc:
  size: 128KiB                  # datasheet: 32,768 int32 words
imem:
  size: 1MiB                    # datasheet: 32,768 instructions

dispatch:
  queue_depth: 16               # datasheet
  events: 32                    # datasheet: counting semaphores

host:                           # runs the operators that have no instruction
  ops_per_cycle: 4              # assumed: one small SIMD core at the NPU's clock
  call_cycles: 2000             # assumed: hand-over, for each run of host operators

not_modelled:
  - scratchpad bank conflicts
  - DRAM rows, refresh and bus turnaround
  - loading and launching a program
