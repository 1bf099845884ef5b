version: 1
kind: xdna2
name: xdna2
clock: 1800MHz
array:
  columns: 8
  tiles_per_column: 4
  macs_per_cycle: 128
  l1_size: 64KiB
  memtile_size: 512KiB
  input_dmas: 2
dma:
  bytes_per_cycle: 8
  chunk_size: 16KiB
  buffers: 2
fabric:
  stream_gb_s: 47
  wide_gb_s: 57
  narrow_gb_s: 30.3
  strided_gb_s: 15
  wide_from: 128
dram:
  peak_gb_s: 120
control:
  reload_us: 2670
  launch_us: 115
  sync_us: 14.7
  config_us: 79.0
kernels:
  gemm_row_step: 128
  gemm_bias_rows: 32
  gemv_bias_rows: 64
  head_output_step: 512
  softmax_row_step: 16
  transpose_columns: 2
cpu:
  copy_us: 260
  hand_over_us: 20
  head_us: 4650
  head_weights: 39832320
not_modelled:
  - on-chip bandwidth, and stalls within a tile
  - CPU and GPU traffic on the same DRAM
  - what a lever does to accuracy
