version: 1
jobs:
  - {engine: cpu, task: gemv, cores: 2}
  - {engine: npu, task: chained, m: 256, k: 1024, n: 160, start_us: 50}
  - {engine: gpu, task: compute}
