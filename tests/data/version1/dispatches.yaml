version: 1
dispatches:
  - image: projection
    repeat: 2
    ops:
      - {kind: gemm, m: 512, k: 800, n: 768, tile: 64x32x128}
  - image: decoder
    style: fused
    host_us: 20
    ops:
      - {kind: norm, n: 768}
      - {kind: gemv, k: 768, n: 2304, name: qkv}
      - {kind: move, bytes: 4MB, columns: 2, access: strided}
