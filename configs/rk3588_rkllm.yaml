# An RK3588 under Rockchip's RKLLM runtime. What is not listed is as in rk3588.yaml.
# The four keys are fitted on qwen2_0_5b and chatglm3_6b of experiments/data/rkllm/llm.csv, by experiments/rkllm.py.
version: 1
base: rk3588
name: rk3588_rkllm

dram:
  clock: 2484MHz                # fitted: the vendor does not state its board's memory speed

npu:
  task_gap_ns: 46010            # fitted: what the runtime and the driver spend on each task
  efficiency: 0.3792            # fitted: the share of its peak that a core sustains while it computes

staging:
  call_out:
    top_gb_s: 7.744             # fitted: how fast the runtime takes a product's int32 results
