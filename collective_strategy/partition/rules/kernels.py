"""Rules for kernels that treat each example of a batch on its own."""

from typing import NamedTuple

import tensorflow as tf

from collective_strategy.partition.layouts import OPAQUE, SUM, WHOLE, Layout, NodePlan, Split
from collective_strategy.partition.program import Node
from collective_strategy.partition.rows import Rows
from collective_strategy.partition.rules.site import Site, from_right, rule


class _Batched(NamedTuple):
    """An op whose batch is its first axis."""

    inputs: tuple[int, ...]  # Those that have the batch.
    sums_batch: bool = False  # As the gradient of a filter does.
    shape_input: int | None = None


def _table(entries: dict[str, _Batched]) -> dict[str, _Batched]:
    return {kind: entry for kinds, entry in entries.items() for kind in kinds.split()}


_BATCHED = _table(
    {
        """Conv2D Conv3D DepthwiseConv2dNative Dilation2D MaxPool MaxPoolV2 MaxPool3D AvgPool
        AvgPool3D LRN ResizeBilinear ResizeBicubic ResizeNearestNeighbor ResizeArea
        ScaleAndTranslate ResizeNearestNeighborGrad DepthToSpace SpaceToDepth ExtractImagePatches
        ExtractVolumePatches""": _Batched((0,)),
        """SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits InTopKV2 LowerBound
        UpperBound ResizeBilinearGrad ResizeBicubicGrad ScaleAndTranslateGrad
        ImageProjectiveTransformV2 ImageProjectiveTransformV3""": _Batched((0, 1)),
        """MaxPoolGrad MaxPoolGradV2 MaxPoolGradGrad MaxPool3DGrad MaxPool3DGradGrad
        LRNGrad""": _Batched((0, 1, 2)),
        """Conv2DBackpropInput Conv3DBackpropInputV2
        DepthwiseConv2dNativeBackpropInput""": _Batched((2,), shape_input=0),
        """Conv2DBackpropFilter Conv3DBackpropFilterV2
        DepthwiseConv2dNativeBackpropFilter""": _Batched((0, 2), sums_batch=True),
        "Dilation2DBackpropInput": _Batched((0, 2)),
        "Dilation2DBackpropFilter": _Batched((0, 2), sums_batch=True),
        "AvgPoolGrad AvgPool3DGrad": _Batched((1,), shape_input=0),
    }
)
# For ops that broadcast over leading axes: how many last axes each of the first inputs works on.
_CORE_RANKS = {
    kind: ranks
    for kinds, ranks in {
        """Softmax LogSoftmax TopKV2 NthElement RGBToHSV HSVToRGB FFT IFFT RFFT IRFFT
        MatrixDiagV3""": (1,),
        """MatrixBandPart MatrixDiagPartV3 MatrixInverse MatrixDeterminant LogMatrixDeterminant
        Cholesky Qr Svd FFT2D IFFT2D RFFT2D IRFFT2D""": (2,),
        "AdjustContrastv2 AdjustHue AdjustSaturation": (3,),
        "MatrixSolve MatrixTriangularSolve": (2, 2),
        "MatrixSetDiagV3": (2, 1),
    }.items()
    for kind in kinds.split()
}


@rule(" ".join(_BATCHED))
def batched(site: Site) -> NodePlan | None:
    entry = _BATCHED[site.node.kind]
    split = site.split(*entry.inputs)
    if not split or split.axis != 0:
        return None
    needs = {index: split for index in entry.inputs if site.shape(index)[0] != 1}
    own_shapes = {} if entry.shape_input is None else {entry.shape_input: 0}
    return site.plan(needs, SUM if entry.sums_batch else split, own_shapes=own_shapes)


@rule(" ".join(_CORE_RANKS))
def on_last_axes(site: Site) -> NodePlan | None:
    cores = _CORE_RANKS[site.node.kind]
    batches = [from_right(site.rank(index) - core) for index, core in enumerate(cores)]
    inputs = [[*batch, *[None] * core] for batch, core in zip(batches, cores, strict=True)]
    return site.by_labels(inputs, max(batches, key=len))


@rule("SpaceToBatchND")
def space_to_batch(site: Site) -> NodePlan | None:
    """Plans the op by which a dilated convolution puts one copy of the batch after another."""
    split, before, after = site.split(0), site.shape(0)[0], site.output_shape[0]
    if not (split and split.axis == 0 and before and after):
        return None
    return site.plan({0: split}, Split(0, split.segments * (after // before)))


@rule("BatchToSpaceND")
def batch_to_space(site: Site) -> NodePlan | None:
    split, before, after = site.split(0), site.shape(0)[0], site.output_shape[0]
    if not (split and split.axis == 0 and before and after):
        return None
    copies = before // after
    one_copy = split.segments[: len(split.segments) // copies]
    return (
        site.plan({0: split}, Split(0, one_copy)) if one_copy * copies == split.segments else None
    )


@rule("FusedBatchNormV3")
def frozen_batch_norm(site: Site) -> NodePlan | None:
    split = site.split(0)
    if not split or split.axis != 0 or site.attribute("is_training"):
        return None
    return site.plan({0: split}, split, *[WHOLE] * 4, OPAQUE)


@rule("CudnnRNNV3 CudnnRNNBackpropV3")
def cudnn_rnn(site: Site) -> NodePlan | None:
    split = site.split(0)
    if not split or split.axis != int(site.attribute("time_major")):
        return None
    cell: Layout = split if site.text("rnn_mode") == "lstm" else WHOLE
    needs: list[Layout] = [split, split, cell, WHOLE, split.at(0)]
    if site.node.kind == "CudnnRNNV3":
        return site.plan(dict(enumerate(needs)), split, split, cell, OPAQUE, OPAQUE)
    if site.inputs[11].layout is not OPAQUE:  # The forward op ran whole.
        return None
    needs += [split, split, cell] * 2 + [OPAQUE] * 2
    return site.plan(dict(enumerate(needs)), split, split, cell, SUM)


@rule("EnsureShape")
def ensure_shape(site: Site) -> NodePlan | None:
    """Plans a check of the axes that are not split.

    The whole shape has passed by now, unless some of its lengths depend on data.
    """
    split = site.split(0)
    return split and site.plan({0: split}, split, trace=_ensure_other_axes, options=(split.axis,))


def _ensure_other_axes(_: Rows, node: Node, inputs: list[tf.Tensor], axis: int) -> list[tf.Tensor]:
    shape = tf.TensorShape(node.attributes["shape"].shape)
    if shape.rank is None:
        return inputs
    return [tf.ensure_shape(inputs[0], [*shape[:axis], None, *shape[axis + 1 :]])]
