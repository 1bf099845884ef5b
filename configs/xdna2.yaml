# AMD XDNA2, the NPU of a Ryzen AI 9 465, as the atassis/xdna-engine project measured it.
# "fitted on" names rows of experiments/data/xdna2.csv. Results that use an assumed figure are marked as estimates.
version: 1
kind: xdna2
name: xdna2
clock: 1800MHz                  # measured, on another XDNA2 by xynexus/hipfire

array:
  columns: 8                    # datasheet
  tiles_per_column: 4           # datasheet
  macs_per_cycle: 128           # measured: of one tile, in bf16
  l1_size: 64KiB                # datasheet: of one tile
  memtile_size: 512KiB          # datasheet: of one column
  input_dmas: 2                 # datasheet: of one tile

dma:                            # one channel for each column
  bytes_per_cycle: 8            # measured, by xynexus/hipfire
  chunk_size: 16KiB             # assumed
  buffers: 2                    # datasheet: a column computes on one while it fetches the next

fabric:                         # shared by the columns; its rate depends on how an op walks memory
  stream_gb_s: 47               # measured: pure DMA
  wide_gb_s: 57                 # measured: a GEMM with large tiles
  narrow_gb_s: 30.3             # fitted on gemm_single: a GEMM with 32-wide tiles
  strided_gb_s: 15              # assumed: transposes and reads of keys and values
  wide_from: 128                # assumed: the tile width from which a GEMM is wide

dram:
  peak_gb_s: 120                # datasheet: no op reaches it, so it only sets floors
  size: 32GiB                   # assumed: a laptop's memory, all of it; the source does not give its own

control:
  reload_us: 2670               # measured: when a dispatch needs another image
  launch_us: 115                # measured: for every dispatch
  sync_us: 14.7                 # assumed: before each op of a fused dispatch
  config_us: 79.0               # fitted on decode device_time, given sync_us and strided_gb_s: a change of kernel

kernels:                        # how the measured kernels pad and place their work
  gemm_row_step: 128            # measured: 400 rows run as 512
  gemm_bias_rows: 32            # measured: what K grows by when a bias is folded in
  gemv_bias_rows: 64            # measured: the same for a GEMV
  head_output_step: 512         # measured: a vocabulary of 51,865 runs as 52,224
  softmax_row_step: 16          # measured: 12 heads run as 16
  transpose_columns: 2          # measured

cpu:
  copy_us: 260                  # measured: a GEMM's input in and its result out, at 512 x 800 x 768
  hand_over_us: 20              # measured: for each token
  head_us: 4650                 # measured: the output head for one token,
  head_weights: 39832320        # measured: which had this many weights; others scale from it
  gb_s: 17.1                    # assumed: other nodes stream at the rate at which the head read its weights, as bf16
  macs_per_ns: 100              # assumed: all cores, in attention and in a batch's further rows of the head

not_modelled:
  - on-chip bandwidth, and stalls within a tile
  - CPU and GPU traffic on the same DRAM
  - what a lever does to accuracy
