# Rockchip RK3588: Cortex-A76 cores, a three-core NPU and a Mali-G610 behind one DRAM controller.
# "fitted on" names rows of experiments/data/rk3588.csv. No bandwidth ceiling is set anywhere.
version: 1
kind: rk3588
name: rk3588
clock: 1GHz                     # datasheet: the NPU's, which `cycles` counts

dram:
  clock: 2112MHz                # datasheet
  transfers_per_clock: 2        # datasheet
  bus_bytes: 8                  # datasheet
  size: 32GiB                   # datasheet: the most that the chip addresses. Set your board's, which may be 4GiB
  idle_latency_ns: 100          # assumed: measurements fix only each window over this
  latency_growth: 0.571         # fitted on stream1 and stream3
  load_memory_ns: 5000          # assumed: the time constant of the load that latency follows
  most_load: 0.98               # assumed

lanes: 4                        # assumed: requests that each client keeps in flight

cpu:
  cores: 4                      # datasheet: the A76 cores; at most three were measured
  stream:
    window_bytes: 3153          # fitted on stream1 and stream3
  gemv:
    window_bytes: 1965          # fitted on gemv3_npu
    top_gb_s: 6.91              # measured: gemv1
  macs_per_ns: 6.91             # assumed: one core's pace in attention and other products is that of gemv1
  values_per_ns: 1.14           # measured: a core's sum after ksplit8, 5.07 ms; assumed for every other loop

npu:
  cores: 3                      # datasheet
  macs_per_cycle: 1024          # datasheet: of one core
  float_rate: 0.5               # assumed: the share of that rate with 16-bit floats
  efficiency: 1                 # assumed: the share of its peak that a core sustains while it computes
  task_gap_ns: 34300            # fitted on npu: before each tile
  stagger_ns: 31000             # assumed: between free-running cores, which would else stay in step
  tile_bytes: 360448            # fitted on the four cap rows: input rows that one tile holds
  tile_step_rows: 64            # fitted on the same
  most_k: 4096                  # measured: nothing longer was tried with several rows
  client:
    window_bytes: 3946          # fitted on gemv3_npu
    top_gb_s: 11                # measured

gpu:
  cores: 1                      # datasheet: the Mali as one client
  stream:
    window_bytes: 9030          # fitted on mali
    cost: 1.25                  # fitted on gemv1_mali: port time for each byte
  compute_mit_s: 7978.1         # measured: million iterations a second of a kernel with no traffic

staging:                        # the host's copies around a matmul of several rows
  chained_in:
    window_bytes: 140           # fitted on gemv3_chain npu_retention
    top_gb_s: 1.2               # fitted on the two chains with M = 256 and K = 4096
    amplification: 4.96         # fitted on chain_m256_k4096_n1024 dmc
  chained_out:
    window_bytes: 140           # fitted, as above
    top_gb_s: 0.76              # fitted, as above
    amplification: 4.96         # fitted, as above
  call_in:
    window_bytes: 3153          # assumed: an A76
    top_gb_s: 4.4               # fitted on ksplit1 and ksplit8
    amplification: 2            # assumed: each byte is read and written
  call_out:
    window_bytes: 3153          # assumed: an A76
    top_gb_s: 2.19              # fitted on ksplit1 and ksplit8
    amplification: 2            # assumed

sample:
  warm_up_ns: 200000            # assumed: discarded from a mix without an end
  measure_ns: 1000000           # assumed: then measured
  most_weight_bytes: 16MB       # assumed: a model's steps that move more are scaled up from this

not_modelled:
  - DRAM banks, rows and refresh
  - caches, the A55 cores and frequency scaling
  - the host's sum after a job's k_split
