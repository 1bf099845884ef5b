version: 1
node: 45 nm
mac: {pj: 0.3, um2: 419}
pe_registers: {pj: 0.43, um2: 290}
multiply: {pj: 3.1, um2: 3495}
add: {pj: 0.1, um2: 137}
logic_leakage_mw_per_mm2: 11
sram_access_bytes: 16
sram:
  - {size: 8KiB, read_pj: 7.9, write_pj: 14.1, mm2: 0.028}
  - {size: 32KiB, read_pj: 20.3, write_pj: 27.5, mm2: 0.098}
  - {size: 64KiB, read_pj: 39.3, write_pj: 36.0, mm2: 0.188}
  - {size: 256KiB, read_pj: 76.1, write_pj: 63.7, mm2: 0.888}
  - {size: 1MiB, read_pj: 153, write_pj: 129, mm2: 3.25}
  - {size: 4MiB, read_pj: 300, write_pj: 275, mm2: 12.8}
sram_leakage_mw_per_mib: 0.07
dram_pj_per_bit:
  ideal: 8
  lpddr4: 8
  lpddr5: 7
