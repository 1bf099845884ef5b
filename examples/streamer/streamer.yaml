version: 1
kind: streamer
clock: 500MHz
engines: 4
macs_per_cycle: 64
port_bytes_per_cycle: 32
not_modelled:
  - activations
  - every operator without weights
