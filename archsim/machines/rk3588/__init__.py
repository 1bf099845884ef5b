"""The RK3588: engines on one DRAM bus."""
