"""An oracle for the SimPy model: KEA-1's five phases, taken literally, one cycle at a time."""

from collections import deque

from archsim.isa.kea1.op import Unit, queued_units
from archsim.units import instruction_set as isa


def step_through(program, machine):
    """The cycle in which each instruction starts, the run's length and the stall count; None for a deadlock."""
    code, units = program.code.instructions(), queued_units(machine)
    queues, retired = {unit: deque() for unit in units}, dict.fromkeys(units, 0)
    counts, free, transfers, starts = [0] * machine.dispatch.events, {}, {}, {}
    pc = cycle = dispatch_at = stalls = 0
    while pc < len(code) or any(queues.values()) or transfers or max(retired.values()) > cycle:
        heads, before = {unit: queue[0] for unit, queue in queues.items() if queue}, (len(starts), pc)
        for phase in (isa.SIGNAL, isa.WAIT, None):
            for unit, head in heads.items():
                _, op, o = code[head]
                if (op if op in (isa.SIGNAL, isa.WAIT) else None) is not phase:
                    continue
                if op is isa.SIGNAL:
                    if retired[unit] > cycle or unit in transfers:
                        continue
                    counts[o["event"]] += o["inc"]
                elif op is isa.WAIT:
                    if counts[o["event"]] < o["threshold"]:
                        continue
                    counts[o["event"]] -= o["threshold"]
                elif op is not isa.TRACE:
                    held = [(unit, op is isa.LOAD_W), *([("bank", o["bank"])] if "bank" in o else [])]
                    if unit in transfers or any(free.get(part, 0) > cycle for part in held):
                        continue
                    occupancy = op.cycles(o, machine)
                    if op in (isa.DMA_LD, isa.DMA_ST):
                        transfers[unit] = [occupancy, isa.transfer_bytes(o)]
                    free.update(dict.fromkeys(held, cycle + occupancy))
                    retired[unit] = max(retired[unit], cycle + occupancy + op.depth(machine))
                starts[queues[unit].popleft()] = cycle

        if pc < len(code) and cycle >= dispatch_at:
            unit, op, o = code[pc]
            if unit is not Unit.CTRL:
                has_room = len(queues[unit]) < machine.dispatch.queue_depth
                queues[unit].extend([pc] * has_room)
                pc, stalls = pc + has_room, stalls + (not has_room)
            elif op is not isa.WAIT or counts[o["event"]] >= o["threshold"]:
                if op in (isa.SIGNAL, isa.WAIT):
                    counts[o["event"]] += o.get("inc", 0) - o.get("threshold", 0)
                starts[pc], pc, dispatch_at = cycle, pc + 1, cycle + o.get("cycles", 0)

        quiet = not transfers and max(*retired.values(), dispatch_at) <= cycle
        if quiet and before == (len(starts), pc):
            return None
        moving = sorted(unit for unit, (setup, _) in transfers.items() if not setup)
        for unit, transfer in list(transfers.items()):
            if unit not in moving:
                transfer[0] -= 1
                continue
            share, remainder = divmod(machine.dram.bytes_per_cycle, len(moving))
            transfer[1] -= min(share + remainder * (unit == moving[0]), machine.dma.bytes_per_cycle)
            if transfer[1] <= 0:
                del transfers[unit]
        cycle += 1
    return [starts[pc] for pc in range(len(code))], cycle, stalls
