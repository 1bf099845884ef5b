# CENT: CXL devices whose GDDR6-AiM channels compute beside each bank ("PIM Is All You Need", ASPLOS 2025).
# No silicon exists. "published" marks the figures of Yufeng98/CENT and arkhadem/aim_simulator (both MIT).
version: 1
kind: cent
name: cent
clock: 2GHz                     # published: of DRAM commands and PNM units alike
devices: 32                     # published: the authors use 8 for Llama 2 7B, 20 for 13B and 32 for 70B

device:
  channels: 32                  # published
  bank_groups: 4                # published: of four banks each
  rows: 16384                   # published
  columns: 1024                 # published: BF16 values in a row, and in a Global Buffer
  registers: 32                 # published: of each near-bank unit
  shared_buffer_slots: 2048     # published: each holds a burst, which has a value for each bank

controller:                     # published; one for each channel
  queue_depth: 33
  write_high: 26                # it turns to writes at this many,
  write_low: 6                  # and back to waiting reads at this many

latency:                        # published: cycles from a request's last command until it retires
  {RD: 52, WR: 8, MAC: 1, MAC16: 1, AF16: 1, EWMUL16: 1, RDCP: 1, WRCP: 1, WRGB: 3, WRMAC16: 3, RDMAC16: 2, RDAF16: 2, WRA16: 40}

# Published. After any command of `after`, none of `before` may issue for `cycles`, in the same channel, bank group or bank.
gaps:
  reads:         {scope: channel, cycles: 2, after: RD MAC MAC16 RDCP RDMAC16 RDAF16 EWMUL16, before: RD MAC MAC16 RDCP RDMAC16 RDAF16 EWMUL16}
  writes:        {scope: channel, cycles: 2, after: WR WRA16 WRCP WRMAC16 WRGB, before: WR WRA16 WRCP WRMAC16 WRGB}
  bank_writes:   {scope: channel, cycles: 2, after: WR WRA16 WRCP WRMAC16 EWMUL16, before: WR WRA16 WRCP WRMAC16 EWMUL16}
  rd_wr:         {scope: channel, cycles: 50, after: RD, before: WR WRA16}
  rd_wrgb:       {scope: channel, cycles: 55, after: RD, before: WRGB WRMAC16}
  rdmac_wrgb:    {scope: channel, cycles: 5, after: RDMAC16 RDAF16, before: WRGB WRMAC16}
  wr_rd:         {scope: channel, cycles: 17, after: WR, before: RD}
  wr_rdmac:      {scope: channel, cycles: 19, after: WR WRA16, before: RDMAC16 RDAF16}
  wra_rd:        {scope: channel, cycles: 19, after: WRA16, before: RD}
  wrgb_rd:       {scope: channel, cycles: 12, after: WRGB, before: RD RDMAC16 RDAF16}
  wrmac_rd:      {scope: channel, cycles: 14, after: WRMAC16, before: RD RDMAC16 RDAF16}
  rd_prea:       {scope: channel, cycles: 12, after: RD RDCP MAC, before: PREA}
  mac_pre:       {scope: channel, cycles: 12, after: MAC16 AF16, before: PRE PREA}
  wr_prea:       {scope: channel, cycles: 41, after: WR WRCP, before: PREA}
  ewmul_pre:     {scope: channel, cycles: 39, after: EWMUL16, before: PRE PREA}
  act_act:       {scope: channel, cycles: 5, after: ACT, before: ACT}
  act_act16:     {scope: channel, cycles: 6, after: ACT ACT16, before: ACT16}
  act16_act:     {scope: channel, cycles: 6, after: ACT16, before: ACT}
  act_prea:      {scope: channel, cycles: 54, after: ACT ACT16, before: PREA}
  act16_pre:     {scope: channel, cycles: 54, after: ACT16, before: PRE}
  pre_pre:       {scope: channel, cycles: 32, after: PRE PREA, before: PRE PREA ACT16}
  prea_act:      {scope: channel, cycles: 32, after: PREA, before: ACT}
  wra_act:       {scope: channel, cycles: 73, after: WRA16, before: ACT ACT16}
  act_mac16:     {scope: channel, cycles: 56, after: ACT ACT16, before: MAC16}
  act_af:        {scope: channel, cycles: 86, after: ACT ACT16, before: AF16}
  act_ewmul:     {scope: channel, cycles: 25, after: ACT ACT16, before: EWMUL16}
  act_wra:       {scope: channel, cycles: 28, after: ACT ACT16, before: WRA16}
  mode:          {scope: channel, cycles: 32, after: TMOD, before: ACT PRE ACT16 PREA RD WR MAC MAC16 AF16 EWMUL16 RDCP WRCP WRGB WRMAC16 RDMAC16 RDAF16 WRA16}
  group_act_act: {scope: group, cycles: 6, after: ACT, before: ACT}
  group_wr_rd:   {scope: group, cycles: 19, after: WR, before: RD}
  group_rd_pre:  {scope: group, cycles: 12, after: RD RDCP MAC, before: PRE}
  group_wr_pre:  {scope: group, cycles: 41, after: WR WRCP, before: PRE}
  pre_act:       {scope: bank, cycles: 32, after: PRE, before: ACT}
  act_pre:       {scope: bank, cycles: 54, after: ACT, before: PRE}
  act_rd:        {scope: bank, cycles: 36, after: ACT ACT16, before: RD}
  act_wr:        {scope: bank, cycles: 28, after: ACT ACT16, before: WR}
  act_mac:       {scope: bank, cycles: 56, after: ACT ACT16, before: MAC}
  act_rdcp:      {scope: bank, cycles: 66, after: ACT ACT16, before: RDCP}
  act_wrcp:      {scope: bank, cycles: 48, after: ACT ACT16, before: WRCP}

refresh:
  enabled: false                # the reference never refreshes
  interval_cycles: 3800         # assumed: 1.9 us
  duration_cycles: 240          # assumed: 120 ns, for all banks

quirks:                         # of the reference. auto is on for AiM traces and off for CENT programs
  blind_forwarding: auto        # any queued write serves a read, whatever its address
  overtaking: auto              # PIM commands and barriers pass reads and writes whose row is opening

pnm:
  units: 32                     # published: adders, reduction trees and exponent units
  buffer_cycles: 1              # published: to read or write a slot
  exp_cycles: 11                # published
  add_cycles: 1                 # published
  rms_scale_cycles: 26          # published: for each slot, on a RISC-V core
  reciprocal_cycles: 19         # published
  shuffle_cycles: 6             # published for rotate_pairs; assumed for subtract_max
  pipelined_softmax_cycles: 17.25  # published: for each head, in the paper's accounting

abi:                            # assumed, all of it: the paper gives no AFids and no entry points
  sigmoid: 0
  rms_scale: 256
  reciprocal: 512
  rotate_pairs: 768
  subtract_max: 1024

cxl:
  lanes: 144                    # published: divided equally among the devices
  switch_lanes: 144             # assumed: what the switch can carry at once
  lane_bytes_per_second: 4GiB   # published: half the lane's rate, which pays for multicast
  latency_cycles: 360           # published: 180 ns
  flit_bytes: 256               # published
  flit_values: 96               # published

sampling_cycles: 300000         # published: 0.15 ms on the host for each token

cpu:                            # the host, for the nodes that no device can run
  call_cycles: 2000             # assumed: 1 us to take over from a device and hand back
  ops_per_cycle: 8              # assumed: MACs, or values read

energy:                         # published, in pJ for each
  activate: 2950.35
  read: 547.6875
  write: 691.4375
  mac: 1314.45                  # burst in all banks of a channel
  pins: 1408
  controller: 66.92705
  phy: 95.26113
  active_cycle: 131.875
  precharged_cycle: 91.575
  control_cycle: 12.32287
  gb_read: 0.13925
  gb_write: 0.16274
  sb_read: 1.60359
  sb_write: 1.87708
  fetch: 35.06633
  riscv_cycle: 1.98
  red: 0.1441
  exp: 0.29695
  acc: 0.1905
  link: 4.4

corrections:                    # of two slips that the published energies contain
  standby_all_channels: false   # they charge standby for one channel of a device
  link_per_bit: false           # they charge the link's energy per bit once for each 16-bit value

not_modelled:
  - loading the weights
  - contention for the host and its link, and the host's energy
