# Google's TPU v4. What is not listed is as in tpu_v6e.yaml, which names the sources, and is assumed for this chip.
version: 1
base: tpu_v6e
name: tpu_v4
clock: 1.05GHz                  # assumed: this gives the datasheet's 275 TFLOP/s
cores: 2                        # datasheet
energy: 7nm                     # datasheet: the chip's process

mxu:
  rows: 128                     # datasheet
  cols: 128                     # datasheet
  arrays: 4                     # datasheet
  int8_rate: 1                  # assumed
  efficiency: 0.99              # fitted
  pipeline_depth: 128           # assumed: a side of the array
  load_bytes_per_cycle: 1024    # assumed

vpu:
  lanes: 2048                   # assumed: two operations a cycle on the datasheet's 8 x 128 lanes

dma:
  gb_s: 4300                    # assumed: a register of 8 x 128 words a cycle

dram:
  gb_s: 1230                    # datasheet
  size: 32GiB                   # datasheet
  hbm:
    efficiency: 0.71            # fitted

spm:
  size: 16MiB                   # datasheet: for each core
shared_memory:
  size: 128MiB                  # datasheet
  gb_s: 7500                    # fitted

dispatch:
  launch_us: 0.6                # fitted

compiler:
  step_size: 1MiB               # fitted
  preload_size: 0               # assumed
