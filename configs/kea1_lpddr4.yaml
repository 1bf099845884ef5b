# KEA-1 with what its reference leaves out: LPDDR4 timing and scratchpad bank conflicts.
version: 1
base: kea1
name: kea1_lpddr4
dram:
  model: lpddr4
bank_conflicts:
  enabled: true
