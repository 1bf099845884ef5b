# First-order energy and area at 7 nm: good for ranking designs, not for sign-off. Expect a factor of two.
# [J] is table 2 of Jouppi et al., ISCA 2021, as commonly quoted. "scaled" figures come from those in 45nm.yaml:
#   Every area of logic is divided by 16, which is a halving in each of four generations: 28, 16, 10 and 7 nm.
#   Every area of SRAM is divided by 5.7, so that a large bank takes 0.56 mm2 for each MiB. That is the density of
#   AMD's 7 nm cache die, commonly quoted as 64 MiB in 36 mm2.
#   An SRAM's energy is multiplied by [J]'s ratio of 7 nm to 45 nm for its size: 0.75 at 8 KiB, 0.425 at 32 KiB and
#   0.14 at 1 MiB, with other sizes on the same log scales.
version: 1
node: 7 nm

mac: {pj: 0.1, um2: 26.2}           # [J] an int8 multiply and an int32 add; area scaled
pe_registers: {pj: 0.13, um2: 18.1} # scaled: energy by 0.3, as [J]'s int32 add
multiply: {pj: 1.48, um2: 218}      # [J] int32, for requantising; area scaled
add: {pj: 0.03, um2: 8.6}           # [J] int32; area scaled
float_logic:                        # counted only on a machine that has floats
  fp8_mac: {pj: 0.415, um2: 270}    # scaled: half an int8 multiply, and a float32 add [J]
  bf16_mac: {pj: 0.59, um2: 325}    # [J] a BF16 multiply and a float32 add; area scaled
  multiply: {pj: 1.31, um2: 481}    # [J] float32; area scaled
  add: {pj: 0.38, um2: 262}         # [J] float32; area scaled
  special: {pj: 3.38, um2: 1486}    # assumed: two float32 multiplies and two adds
logic_leakage_mw_per_mm2: 11        # assumed: as at 45 nm

sram_access_bytes: 16
sram:                               # one bank with one port; other sizes are interpolated on log scales
  - {size: 8KiB, read_pj: 5.9, write_pj: 10.6, mm2: 0.0049}    # scaled
  - {size: 32KiB, read_pj: 8.6, write_pj: 11.7, mm2: 0.0172}   # scaled
  - {size: 64KiB, read_pj: 13.4, write_pj: 12.3, mm2: 0.033}   # scaled
  - {size: 256KiB, read_pj: 16.6, write_pj: 13.9, mm2: 0.156}  # scaled
  - {size: 1MiB, read_pj: 21.4, write_pj: 18.1, mm2: 0.57}     # scaled
  - {size: 4MiB, read_pj: 26.9, write_pj: 24.7, mm2: 2.25}     # scaled
sram_narrow:                        # a bank with narrower accesses, such as a lane of the accumulator
  {size: 8KiB, access_bytes: 4, read_pj: 3.9, write_pj: 3.6}   # scaled
sram_leakage_mw_per_mib: 0.07       # assumed: low-standby cells, as at 45 nm

dram_pj_per_bit:                    # by dram.model; DRAM is a chip of its own, so these are 45nm.yaml's
  ideal: 8                          # as LPDDR4
  lpddr4: 8                         # Accelergy's CACTI plug-in
  lpddr5: 7                         # recent papers' assumptions; low confidence
  hbm: 4                            # assumed: that plug-in has 3.9 for HBM2
