version: 1
kind: cent
name: cent
clock: 2GHz
devices: 32
device:
  channels: 32
  bank_groups: 4
  rows: 16384
  columns: 1024
  registers: 32
  shared_buffer_slots: 2048
controller:
  queue_depth: 33
  write_high: 26
  write_low: 6
latency:
  {RD: 52, WR: 8, MAC: 1, MAC16: 1, AF16: 1, EWMUL16: 1, RDCP: 1, WRCP: 1, WRGB: 3, WRMAC16: 3, RDMAC16: 2, RDAF16: 2, WRA16: 40}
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
  enabled: false
  interval_cycles: 3800
  duration_cycles: 240
quirks:
  blind_forwarding: auto
  overtaking: auto
pnm:
  units: 32
  buffer_cycles: 1
  exp_cycles: 11
  add_cycles: 1
  rms_scale_cycles: 26
  reciprocal_cycles: 19
  shuffle_cycles: 6
  pipelined_softmax_cycles: 17.25
abi:
  sigmoid: 0
  rms_scale: 256
  reciprocal: 512
  rotate_pairs: 768
  subtract_max: 1024
cxl:
  lanes: 144
  switch_lanes: 144
  lane_bytes_per_second: 4GiB
  latency_cycles: 360
  flit_bytes: 256
  flit_values: 96
sampling_cycles: 300000
energy:
  activate: 2950.35
  read: 547.6875
  write: 691.4375
  mac: 1314.45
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
corrections:
  standby_all_channels: false
  link_per_bit: false
not_modelled:
  - reading a prompt in parallel
  - loading the weights
  - the host's link
