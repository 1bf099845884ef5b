"""The jobs that fill one tile of ACC: on the array for a product, and on the depthwise unit for the rest."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from archsim.isa.kea1.fields import Space
from archsim.isa.kea1.op import Op
from archsim.units.general import DEPTHWISE, GEMM
from archsim.units.general.operands import CODE_OF
from archsim_compiler.kea1 import arrays
from archsim_compiler.kea1.arrays import Piece
from archsim_compiler.kea1.general.kernels import Depthwise, PixelTotal, Product, Weights, Window
from archsim_compiler.kea1.general.lowering import copies
from archsim_compiler.kea1.general.lowering.constants import Entry, taps_entry, weight_entries
from archsim_compiler.kea1.general.lowering.homes import Homes, Operand, nests
from archsim_compiler.kea1.general.lowering.loads import Loads
from archsim_compiler.kea1.general.mapping.layouts import pieces
from archsim_compiler.kea1.general.mapping.mappings import Mapping
from archsim_compiler.kea1.general.mapping.reach import weights_box, window_box, window_pieces
from archsim_compiler.kea1.general.mapping.tiles import bands
from archsim_compiler.kea1.general.views import Box, View, replaced, sizes_of, whole_box
from archsim_compiler.kea1.geometry import POINT, chunks
from archsim_compiler.kea1.lowering.tasks import Access, Draft, Job, whole


class _Factor(NamedTuple):
    """Some weights, as a GEMM's fields."""

    fields: dict[str, Any]
    access: Access
    item_stride: int = 0
    """The bytes to the next item's, where each item of a batch has its own."""

    def by_item(self, served: Box, box: Box) -> Iterator[tuple[Box, "_Factor"]]:
        """The parts of a box that have the same weights. These start at the first item of `served`."""
        if not self.item_stride:
            yield box, self
            return
        buffer, offset = self.fields["w_addr"]
        for item in box[0]:
            address = buffer, offset + (item - served[0].start) * self.item_stride
            yield replaced(box, 0, range(item, item + 1)), self._replace(fields=self.fields | {"w_addr": address})


class Sums:
    """For one tile, whose sums are dense in `acc`."""

    def __init__(self, homes: Homes, loads: Loads, mapping: Mapping, tile: Box, acc: Operand) -> None:
        self._homes, self._loads, self._mapping, self._tile, self._acc = homes, loads, mapping, tile, acc
        self._kernel, self._machine = mapping.kernel, homes.tasks.machine

    def _job(self, drafts: list[Draft], reads: Sequence[Access]) -> Job:
        return self._homes.tasks.job(self._kernel, drafts, reads, [whole(self._acc.buffer)])

    def of_rows(self, head: Product) -> Iterator[Job]:
        """Each block of the source is read where it lies."""
        layouts, terms = self._homes.layouts, range(head.source.shape[-1])
        cuts = {piece[-1].start for piece in pieces(layouts, [head.source], replaced(self._tile, -1, terms))}
        if isinstance(head.weights, View):
            cuts |= {
                piece[1].start
                for piece in pieces(layouts, [head.weights], weights_box(head.weights, self._tile, terms))
            }
        for start, stop in pairwise([*sorted(cuts), terms.stop]):
            for part in chunks(range(start, stop), self._mapping.depth):
                for served, weights in self._weights_of_rows(head, part):
                    for box in pieces(layouts, [head.source], replaced(served, -1, part)):
                        rows, drafts = self._homes.read(self._kernel, head.source, box), []
                        for own, own_weights in weights.by_item(served, box):
                            sums = replaced(own, -1, served[-1])
                            drafts += self._gemms(head, rows.part(box, own), sums, _run(part), own_weights)
                        yield self._job(drafts, [weights.access, rows.access(sizes_of(box))])

    def _weights_of_rows(self, head: Product, terms: range) -> Iterator[tuple[Box, _Factor]]:
        """Each with the part of the tile that it serves."""
        if isinstance(head.weights, Weights):
            yield self._tile, self._constant_weights(head, [_run(terms)])[0]
            return
        for box in pieces(self._homes.layouts, [head.weights], weights_box(head.weights, self._tile, terms)):
            weights = self._homes.read(self._kernel, head.weights, box, Space.SPM_W)
            along_items, along_terms, along_outputs = weights.strides
            runs_along_outputs = len(box[2]) == 1 or along_outputs == weights.element_size
            fields = {
                "w_space": weights.buffer.space, "w_addr": weights.at(0), "w_layout": int(not runs_along_outputs),
                "w_stride": along_terms if runs_along_outputs else along_outputs,
                "group": 0, "group_start": 0, "scale_addr": 0, "index_addr": 0,
            }  # fmt: skip
            served = replaced(self._tile, 0, box[0]) if head.is_batched else self._tile
            yield replaced(served, -1, box[2]), _Factor(fields, weights.access(sizes_of(box)), along_items)

    def _constant_weights(self, head: Product, parts: Sequence[Piece]) -> list[_Factor]:
        """For several pieces of the terms, which come in one load."""
        outputs, mapping, weights = self._tile[-1], self._mapping, head.weights
        assert isinstance(weights, Weights)

        def entries() -> list[Entry]:
            return [entry for piece in parts for entry in weight_entries(head, outputs, piece)]

        load = self._loads.load(self._kernel, (outputs, *parts), entries, mapping.keeps_weights, mapping.shares_weights)
        factors = []
        for piece in parts:
            row_bytes = weights.codes.dtype.nbytes(piece.kept(weights.sparsity))
            fields = {
                "w_space": Space.SPM_W, "w_addr": load.at(piece), "w_layout": 1, "w_stride": row_bytes,
                "group": weights.group, "group_start": piece.start % weights.group if weights.scales else 0,
                "scale_addr": load.at((piece, "scales")) if weights.scales else 0,
                "index_addr": load.at(piece, len(outputs) * row_bytes) if weights.sparsity.is_sparse else 0,
            }  # fmt: skip
            factors.append(_Factor(fields, whole(load.buffer)))
        return factors

    def _gemms(self, head: Product, rows: Operand, box: Box, piece: Piece, weights: _Factor) -> list[Draft]:
        """For a box of the tile. The terms of a row lie side by side."""
        sums, drafts = self._acc.part(self._tile, box), list[Draft]()
        op: Op = GEMM
        fields = _product_fields(head, box, piece, weights) | {"k": piece.terms}
        if self._is_folded(head):
            op = arrays.instruction(self._machine)
            fields |= piece.fields((POINT, POINT), head.formats.pattern)
        for [inner, outer], (in_rows, in_sums) in nests(sizes_of(box)[:-1], [rows.strides, sums.strides], depth=2):
            loops = {
                "a_addr": rows.at(in_rows), "acc_addr": sums.at(in_sums),
                "m_inner": inner.times, "m_outer": outer.times,
                "a_inner_stride": inner.strides[0], "acc_inner_stride": inner.strides[1],
                "a_outer_stride": outer.strides[0], "acc_outer_stride": outer.strides[1],
            }  # fmt: skip
            drafts.append((op, fields | loops))
        return drafts

    def _is_folded(self, head: Product) -> bool:
        return arrays.is_folded(self._machine, head.formats.pattern)

    def of_windows(self, head: Product, window: Window) -> Iterator[Job]:
        """An instruction for each piece of the window. Small pieces share a load."""
        formats, outputs = head.formats, len(self._tile[-1])
        for part in chunks(range(head.source.shape[-1]), self._mapping.depth):
            pixels = self._window(head.source, window, part, head.zero_points[0])
            every = window_pieces(self._machine, head, part, outputs, self._loads.most_bytes)
            largest = max(piece.kept(formats.pattern) for piece in every)
            a_load = max(self._loads.most_bytes // sum(arrays.stored_sizes(formats, largest, outputs)), 1)
            for first in range(0, len(every), a_load):
                loaded, drafts = every[first : first + a_load], []
                factors = self._constant_weights(head, loaded)
                for piece, weights in zip(loaded, factors, strict=True):
                    corner = pixels._replace(offset=piece.offset(window, *pixels.strides[1:3]))
                    drafts += self._over_windows(head, window, corner, piece, weights)
                yield self._job(drafts, [factors[0].access, whole(pixels.buffer)])

    def _over_windows(
        self, head: Product, window: Window, pixels: Operand, piece: Piece, weights: _Factor
    ) -> list[Draft]:
        image_bytes, row_bytes, pixel_bytes, size = pixels.strides
        if not self._is_folded(head):
            strides = image_bytes, window.down.stride * row_bytes, window.across.stride * pixel_bytes, size
            return self._gemms(head, pixels._replace(strides=strides), self._tile, piece, weights)
        images, rows, cols, _ = sizes_of(self._tile)
        image_words, row_words, pixel_words, _ = self._acc.strides
        fields = _product_fields(head, self._tile, piece, weights) | piece.fields(window, head.formats.pattern)
        fields |= {
            "m_inner": cols, "a_inner_stride": pixel_bytes, "acc_inner_stride": pixel_words,
            "m_outer": rows, "a_outer_stride": row_bytes, "acc_outer_stride": row_words,
        }  # fmt: skip
        op = arrays.instruction(self._machine)
        return [
            (op, fields | {"a_addr": pixels.at(image * image_bytes), "acc_addr": self._acc.at(image * image_words)})
            for image in range(images)
        ]

    def _window(self, source: View, window: Window, channels: range, pad_value: int) -> Operand:
        return copies.window(self._homes, self._kernel, source, window_box(window, self._tile, channels), pad_value)

    def of_channels(self, head: Depthwise) -> Iterator[Job]:
        (_, rows, cols, channels), (down, across) = self._tile, head.window
        pixels = self._window(head.source, head.window, channels, head.zero_points[0])
        entries = partial(_as_list, taps_entry(head.weights, channels))
        taps = self._loads.load(self._kernel, channels, entries, self._mapping.keeps_weights)
        operands = self._depthwise_fields(pixels, head.zero_points[0], self._tile) | {
            "out_h": len(rows), "out_w": len(cols), "kh": down.taps, "kw": across.taps,
            "stride_h": down.stride, "stride_w": across.stride,
            "dilation_h": down.dilation, "dilation_w": across.dilation,
            "weighted": 1, "w_addr": taps.at("taps"), "w_zp": head.zero_points[1], "acc_mode": 0,
        }  # fmt: skip
        yield self._job([(DEPTHWISE, operands)], [whole(taps.buffer), whole(pixels.buffer)])

    def of_pixels(self, head: PixelTotal) -> Iterator[Job]:
        """Each block of the image is one window of ones."""
        image, _, _, channels = self._tile
        begun: set[range] = set()
        whole_image = image, *whole_box(head.source.shape)[1:3], channels
        for piece in pieces(self._homes.layouts, [head.source], whole_image):
            for box in bands(piece, self._mapping.depth):
                pixels = self._homes.read(self._kernel, head.source, box)
                operands = self._depthwise_fields(pixels, head.zero_point, replaced(self._tile, -1, box[-1])) | {
                    "out_h": 1, "out_w": 1, "kh": len(box[1]), "kw": len(box[2]),
                    "stride_h": 1, "stride_w": 1, "dilation_h": 1, "dilation_w": 1,
                    "weighted": 0, "w_addr": 0, "w_zp": 0, "acc_mode": int(box[-1] in begun),
                }  # fmt: skip
                begun.add(box[-1])
                yield self._job([(DEPTHWISE, operands)], [pixels.access(sizes_of(box))])

    def _depthwise_fields(self, pixels: Operand, zero_point: int, box: Box) -> dict[str, Any]:
        return {
            "channels": len(box[-1]), "a_addr": pixels.at(0), "a_type": CODE_OF[pixels.dtype], "a_zp": zero_point,
            "a_row_stride": pixels.strides[1], "a_pix_stride": pixels.strides[2],
            "acc_addr": self._acc.part(self._tile, box).at(0),
        }  # fmt: skip


def _run(terms: range) -> Piece:
    """Of a product without a window."""
    return Piece(range(1), range(1), terms, terms.start)


def _product_fields(head: Product, box: Box, piece: Piece, weights: _Factor) -> dict[str, Any]:
    """The piece that starts at term 0 comes first, and overwrites ACC."""
    zero_points = {"a_zp": head.zero_points[0], "w_zp": head.zero_points[1]}
    own = {"n": len(box[-1]), "a_space": Space.SPM_A, "acc_mode": int(piece.start > 0)}
    return weights.fields | head.formats.fields | zero_points | own


def _as_list(entry: Entry) -> list[Entry]:
    return [entry]
