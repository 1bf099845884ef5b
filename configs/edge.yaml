# An edge NPU of today's kind: KEA-1, enlarged, with a general vector unit and floats. No silicon exists,
# so every figure here is assumed. What is not listed is as in kea1.yaml.
version: 1
base: kea1
name: edge
precision: int8                 # assumed: for a float model, unless --param precision says otherwise

mxu:
  rows: 32                      # assumed
  cols: 64                      # assumed
  load_bytes_per_cycle: 64      # assumed
  fp8_rate: 1                   # assumed: rows a cycle; int8 takes one
  bf16_rate: 0.5                # assumed
  unpacks: true                 # assumed: 4-bit and 8-bit weights are widened as they load

dwu:
  lanes: 32                     # assumed

vpu:
  general: true                 # assumed
  lanes: 64                     # assumed
  special_lanes: 16             # assumed: exp, log, reciprocal, rsqrt, tanh and erf a cycle
  copy_bytes_per_cycle: 64      # assumed

dma:
  bytes_per_cycle: 32           # assumed

dram:
  model: lpddr5                 # assumed
  bytes_per_cycle: 32           # assumed

spm_a:
  size: 1MiB                    # assumed
spm_w:
  size: 512KiB                  # assumed
acc:
  size: 256KiB                  # assumed
imem:
  size: 8MiB                    # assumed: 262,144 instructions
