# KEA-1, the statically scheduled int8 NPU of https://github.com/riskywindow/KEA.
# No silicon exists. "datasheet" marks the figures of its published ISA and timing model.
version: 1
kind: kea1
name: kea1
clock: 1GHz                     # datasheet
cores: 1                        # datasheet; more share the DRAM port, and divide a batch
energy: 45nm                    # assumed: a table in energy/, or the path of your own, or none

mxu:                            # the array
  dataflow: ws                  # datasheet: weights stay in the cells; or os (outputs), or is (inputs)
  sparsity: false               # datasheet; or true, or a pattern such as 2:4, to skip zero weights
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
  general: false                # datasheet: see edge.yaml for a unit that runs every operator

dma:
  engines: 2                    # datasheet
  bytes_per_cycle: 16           # datasheet: the most that one engine moves
  setup_cycles: 16              # datasheet
  cycles_per_run: 2             # datasheet: further set-up for each contiguous run

dram:
  model: ideal                  # datasheet: no rows, refresh or turnaround; or lpddr4, or lpddr5
  bytes_per_cycle: 16           # datasheet: one port, shared by the engines
  size: 4GiB                    # datasheet
  lpddr4:                       # LPDDR4-4266 (JEDEC, by way of DRAMSys): two 16-bit channels in lockstep
    mega_transfers: 4266        # datasheet
    bus_bytes: 4                # datasheet
    burst_bytes: 64             # datasheet
    banks: 8                    # datasheet
    page_size: 4KiB             # datasheet
    read_latency_ns: 16.9       # datasheet
    write_latency_ns: 8.4       # datasheet
    trcd_ns: 18                 # datasheet
    tras_ns: 42                 # datasheet
    trp_ns: 18                  # datasheet
    trp_all_ns: 21              # datasheet
    trrd_ns: 10                 # datasheet
    tfaw_ns: 40                 # datasheet
    twr_ns: 18                  # datasheet
    twtr_ns: 10                 # datasheet
    trfc_8gb_ns: 280            # datasheet: for dies of up to 8 Gb, one on each 16-bit channel
    trfc_16gb_ns: 380           # datasheet: for larger dies. A trfc_ns of your own replaces both
    trefi_ns: 3904              # datasheet
    trtw_ns: 4                  # assumed: the idle bus between a read and a write
    queue_bursts: 32            # assumed: how far ahead the controller sees
  lpddr5:                       # LPDDR5-6400. Bursts alternate between two bank groups, so banks act in pairs
    mega_transfers: 6400        # datasheet
    bus_bytes: 4                # datasheet
    burst_bytes: 64             # datasheet
    banks: 8                    # datasheet
    page_size: 8KiB             # datasheet
    read_latency_ns: 21.25      # datasheet
    write_latency_ns: 11.25     # datasheet
    trcd_ns: 18                 # datasheet
    tras_ns: 42                 # datasheet
    trp_ns: 18                  # datasheet
    trp_all_ns: 21              # datasheet
    trrd_ns: 5                  # datasheet
    tfaw_ns: 20                 # datasheet
    twr_ns: 34                  # datasheet
    twtr_ns: 12                 # datasheet
    trfc_8gb_ns: 210            # datasheet: for dies of up to 8 Gb, one on each 16-bit channel
    trfc_16gb_ns: 280           # datasheet: for larger dies. A trfc_ns of your own replaces both
    trefi_ns: 3906              # datasheet
    trtw_ns: 4                  # assumed: the idle bus between a read and a write
    queue_bursts: 32            # assumed: how far ahead the controller sees

bank_conflicts:
  enabled: false                # datasheet: any number of units reach a scratchpad at once
  banks: 4                      # assumed: of each scratchpad, interleaved by word; energy and area always follow it
  word_bytes: 16                # assumed: a bank serves one word a cycle; ACC's words are four times as wide

background:                     # other clients that stream from the same DRAM
  clients: 0                    # datasheet
  window_bytes: 1965            # assumed: as an RK3588's Cortex-A76 in a GEMV
  top_gb_s: 6.91                # assumed: the same
  lanes: 4                      # assumed: the same
  latency_cycles: 100           # assumed: the least that a request takes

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
  core_signal_cycles: 32        # assumed: with several cores, until the others see one's signal

host:                           # runs the operators that have no instruction
  ops_per_cycle: 4              # assumed: one small SIMD core at the NPU's clock
  call_cycles: 2000             # assumed: hand-over, for each run of host operators
  pj_per_op: 20                 # assumed: a share of one SIMD instruction at 45 nm, with its fetch and registers

not_modelled:
  - loading and launching a program
