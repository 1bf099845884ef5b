# First-order energy and area at 45 nm: good for ranking designs, not for sign-off. Expect a factor of two.
# Sources: [H] Horowitz, ISSCC 2014, as commonly quoted. [A] The Aladdin tables of Accelergy, at 40 nm.
# [C] CACTI 7, low-standby cells at 330 K. [P] Accelergy's CACTI plug-in. [L] Recent papers' assumptions; low confidence.
version: 1
node: 45 nm

mac: {pj: 0.3, um2: 419}            # [H] an int8 multiply and an int32 add
pe_registers: {pj: 0.43, um2: 290}  # [A] the 48 bits that each cell of the array holds
multiply: {pj: 3.1, um2: 3495}      # [H] int32, for requantising
add: {pj: 0.1, um2: 137}            # [H] int32
float_logic:                        # counted only on a machine that has floats
  fp8_mac: {pj: 1.0, um2: 4320}     # scaled: half an int8 multiply, and a float32 add [H]
  bf16_mac: {pj: 1.58, um2: 5200}   # scaled: 0.62 of an FP16 multiply, as at 7 nm, and a float32 add [H]
  multiply: {pj: 3.7, um2: 7700}    # [H] float32
  add: {pj: 0.9, um2: 4184}         # [H] float32
  special: {pj: 9.2, um2: 23770}    # assumed: two float32 multiplies and two adds
logic_leakage_mw_per_mm2: 11        # [A]

sram_access_bytes: 16
sram:                               # [C] one bank with one port; other sizes are interpolated on log scales
  - {size: 8KiB, read_pj: 7.9, write_pj: 14.1, mm2: 0.028}
  - {size: 32KiB, read_pj: 20.3, write_pj: 27.5, mm2: 0.098}
  - {size: 64KiB, read_pj: 39.3, write_pj: 36.0, mm2: 0.188}
  - {size: 256KiB, read_pj: 76.1, write_pj: 63.7, mm2: 0.888}
  - {size: 1MiB, read_pj: 153, write_pj: 129, mm2: 3.25}
  - {size: 4MiB, read_pj: 300, write_pj: 275, mm2: 12.8}
sram_narrow:                        # [C] a bank with narrower accesses, such as a lane of the accumulator
  {size: 8KiB, access_bytes: 4, read_pj: 5.2, write_pj: 4.8}
sram_leakage_mw_per_mib: 0.07       # [C] fast cells leak about 700 times as much

dram_pj_per_bit:                    # by dram.model
  ideal: 8                          # [P] as LPDDR4
  lpddr4: 8                         # [P]
  lpddr5: 7                         # [L]
  hbm: 4                            # assumed
