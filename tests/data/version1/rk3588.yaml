version: 1
kind: rk3588
name: rk3588
clock: 1GHz
dram:
  clock: 2112MHz
  transfers_per_clock: 2
  bus_bytes: 8
  idle_latency_ns: 100
  latency_growth: 0.571
  load_memory_ns: 5000
  most_load: 0.98
lanes: 4
cpu:
  cores: 4
  stream:
    window_bytes: 3153
  gemv:
    window_bytes: 1965
    top_gb_s: 6.91
npu:
  cores: 3
  macs_per_cycle: 1024
  task_gap_ns: 34300
  stagger_ns: 31000
  tile_bytes: 360448
  tile_step_rows: 64
  most_k: 4096
  client:
    window_bytes: 3946
    top_gb_s: 11
gpu:
  cores: 1
  stream:
    window_bytes: 9030
    cost: 1.25
  compute_mit_s: 7978.1
staging:
  chained_in:
    window_bytes: 140
    top_gb_s: 1.2
    amplification: 4.96
  chained_out:
    window_bytes: 140
    top_gb_s: 0.76
    amplification: 4.96
  call_in:
    window_bytes: 3153
    top_gb_s: 4.4
    amplification: 2
  call_out:
    window_bytes: 3153
    top_gb_s: 2.19
    amplification: 2
sample:
  warm_up_ns: 200000
  measure_ns: 1000000
  most_weight_bytes: 16MB
not_modelled:
  - DRAM banks, rows and refresh
  - caches, the A55 cores and frequency scaling
  - the host's sum after a K split
