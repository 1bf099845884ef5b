"""The unit and meaning of each figure on the HTML page."""

OF_THE_HEADLINE = {
    "latency": ("s", "The time of the whole run, host work included."),
    "inferences a second": ("1/s", "The items of the batch over that time. Runs are taken not to overlap."),
    "tokens a second": ("1/s", "Those that all requests in flight finish, or that a prefill reads."),
    "achieved TOPS": ("10¹² ops/s", "Two operations for each MAC that the model asks for, in all runs in flight."),
    "peak TOPS": ("10¹² ops/s", "The same for all units that do MACs, in the run's precision."),
    "power": ("W", "The energy of the runs in flight over their time, with DRAM's and the host's."),
    "TOPS/W": ("10¹² ops/J", "Achieved TOPS over that power."),
    "area": ("mm²", "Of the compute units and on-chip memories."),
}
OF_A_RUN = {
    "seconds": ("s", "The latency of the whole run, host work included."),
    "cycles": ("cycles", "The same time, at the machine's clock."),
    "device_seconds": ("s", "The time without the host's work."),
    "tokens_per_second": ("1/s", "Tokens that all requests in flight finish in a second."),
    "requests_in_flight": ("requests", "How many are served at once to reach that rate."),
    "ceiling_tokens_per_second": ("1/s", "The rate if the step's bytes moved at DRAM's peak."),
    "prefill_tokens_per_second": ("1/s", "Tokens of the prompts that a prefill reads in a second."),
    "inferences_per_second": ("1/s", "The items of the batch over the latency."),
    "precision": ("name", "The number formats of the weights and the activations."),
    "parameters": ("values", "That the model has learned. Tied weights count once, and every expert counts."),
    "instructions": ("instructions", "In all programs; ops or calls on a machine that has no instruction stream."),
    "macs": ("MACs", "Multiply-accumulates that the machine did, with padding and what several cores repeat."),
    "dram_read_bytes": ("bytes", "Read from DRAM."),
    "dram_write_bytes": ("bytes", "Written to DRAM."),
    "dram_busy": ("cycles", "In which any data moved through the DRAM port."),
    "dmc_load": ("share", "The bytes that the port moved, over its peak for the whole run."),
    "dispatch_stall": ("cycles", "In which a full queue held up the dispatcher."),
    "bound": ("name", "The resource with the largest share of the critical path."),
    "energy_joules": ("J", "Of all parts for this run, leakage and host steps included."),
    "area_mm2": ("mm²", "Of the compute units and on-chip memories."),
}
OF_A_MAPPING = {
    "tiles": ("text", "How many tiles its result is cut into, the shape of the largest, and the unit that makes them."),
    "order": ("text", "The loops over those tiles, from the outside in. Cores that share the layer come first."),
    "fused": ("text", "Its place among the layers that take turns, band by band."),
    "on_chip": ("text", "An input that an earlier layer left there, weights that load once, and an output that stays."),
    "floor_cycles": (
        "cycles",
        "The least that its work takes on its units, or its tensors on the DRAM port.",
    ),
    "floor_by": ("name", "The unit, or DRAM, that sets this floor."),
    "forecast_cycles": ("cycles", "What the compiler's cost model expected, for a layer that runs from DRAM to DRAM."),
}
OF_A_LAYER = {
    "name": ("name", "Of the layer's output, or of the region that a program marks."),
    "family": ("name", "The kind of layer."),
    "unit": ("name", "The units that do its MACs."),
    "cycles": (
        "cycles",
        "Its share of the run. A cycle is split among the layers at work in it, by their units' widths.",
    ),
    "active_cycles": ("cycles", "In which any unit works for it. These overlap between layers."),
    "critical_cycles": ("cycles", "Of the critical path that are charged to it."),
    "bound_by": ("name", "The resource that has most of those cycles."),
    "macs": ("MACs", "That the model asks for. Padding never counts."),
    "dram_read_bytes": ("bytes", "Its weights, and any input or spill of its own."),
    "dram_write_bytes": ("bytes", "Any output or spill of its own."),
    "ops_per_byte": ("ops/byte", "Two operations for each MAC, over its DRAM bytes."),
    "gops": ("Gops/s", "Its operations over its active time."),
    "utilisation": ("share", "That rate over the peak of its units."),
    "low_use": ("text", "The reason, where utilisation is under 15%."),
    "energy_joules": ("J", "Of its instructions, and its share of leakage."),
    **OF_A_MAPPING,
}
OF_A_PLOT = {
    "roofline": (
        "Gops/s against ops/byte",
        "A layer under the slope is short of bandwidth; one under a flat roof, of compute.",
    ),
    "utilisation": (
        "share of the run",
        "A unit is busy, waits for another, has work that starts later (issue), or is idle.",
    ),
    "bus_saturation": (
        "share of the peak",
        "The bytes through the DRAM port in each window, over the most it could move.",
    ),
    "critical_path": (
        "share of the run",
        "Walking back from the end, each cycle is charged to whatever the next step waited for.",
    ),
    "occupancy": ("share of the size", "Data is live from when it is written until it is last read."),
}
PLOT_HEADINGS = {
    "roofline": "Roofline",
    "utilisation": "Utilisation",
    "bus_saturation": "Bus saturation",
    "critical_path": "Critical path",
    "occupancy": "Scratchpad occupancy",
}
