"""Refuses a segment that needs a format the machine lacks, or that its memories would cut into too many pieces."""

from math import prod

from archsim.config.kea1 import INSTRUCTION_BYTES, Kea1
from archsim.errors import CompileError
from archsim_compiler.kea1.formats import RATE_KEYS
from archsim_compiler.kea1.general.kernels import Product, Segment, Summing
from archsim_compiler.kea1.general.mapping.settings import Settings
from archsim_compiler.kea1.shortage import NoRoomError

MOST_JOBS = 300_000
"""Each takes about eight instructions with its loads and semaphores, and about 5 kB to compile."""
_AROUND_A_TASK = 9
"""Instructions: a load and a store, a SIGNAL and a WAIT for each, two TRACEs, and the HALT."""


def require_formats(segment: Segment, machine: Kea1) -> None:
    """The float parts of a model in integers need BF16 too."""
    for kernel in segment.kernels:
        if isinstance(head := kernel.head, Summing) and head.source.dtype not in machine.mxu.rates:
            raise CompileError(
                f"{segment.graph.name}: layer {kernel.name} sums {head.source.dtype}, which the array of "
                f"{machine.name} lacks. Set {RATE_KEYS[head.source.dtype]}."
            )


def require_few_jobs(segment: Segment, machine: Kea1, settings: Settings) -> None:
    """Each memory gives a least number of jobs: those that it takes to pass the work through it."""
    _require_room_for_a_task(segment, machine)
    jobs = dict.fromkeys(("spm_a", "spm_w", "acc"), 0.0)
    for kernel in segment.kernels:
        elements, head = prod(kernel.shape), kernel.head
        written_bytes = max(view.dtype.nbytes(elements) for view in kernel.targets) if kernel.targets else 0
        passed_bytes = max(written_bytes, kernel.temporaries.row_bytes(1) * elements)
        jobs["spm_a"] += passed_bytes / settings.block_bytes(machine)
        if isinstance(head, Summing):
            jobs["acc"] += elements / max(machine.acc_words * settings.room / 2, 1)
        if isinstance(head, Product):
            rows = elements // kernel.shape[-1]
            most_rows = min(rows, machine.mxu.max_rows, 4 * settings.band_rows(machine))
            loads = head.weight_type.nbytes(head.terms * kernel.shape[-1]) / settings.load_bytes(machine)
            if head.weight_type.nbytes(min(machine.mxu.rows, head.source.shape[-1])) > settings.load_bytes(machine):
                jobs["spm_w"] += loads * rows  # a load that cannot fill a column of the array serves one row
            else:
                jobs["acc" if most_rows < min(rows, 16) else "spm_w"] += loads * rows / most_rows
            jobs["spm_a"] += head.source.dtype.nbytes(rows * head.terms) / settings.block_bytes(machine)
    memory = max(jobs, key=jobs.__getitem__)
    if jobs[memory] > MOST_JOBS:
        raise CompileError(
            f"{segment.graph.name} does not fit {machine.name}: {getattr(machine, memory).size:,} bytes of "
            f"{memory.upper()} would cut it into {jobs[memory]:,.0f} jobs or more, and the compiler stops at "
            f"{MOST_JOBS:,}. Raise {memory}.size."
        )


def _require_room_for_a_task(segment: Segment, machine: Kea1) -> None:
    """A program cannot end in the midst of one."""
    longest = max(segment.kernels, key=lambda kernel: len(kernel.passes))
    if (least := len(longest.passes) + _AROUND_A_TASK) > machine.imem_instructions:
        shortage = NoRoomError(longest.name, "IMEM", least * INSTRUCTION_BYTES, machine.imem.size)
        raise CompileError(f"{segment.graph.name} does not fit {machine.name}: {shortage}.")
