"""Rules for element-wise ops, products and reductions."""

from collections.abc import Hashable

import tensorflow as tf

from collective_strategy.partition.layouts import MAX, MIN, SUM, NodePlan
from collective_strategy.partition.program import Node
from collective_strategy.partition.rows import Rows
from collective_strategy.partition.rules.site import Site, from_right, rule

ELEMENTWISE = """
    Add AddN AddV2 Sub Mul MulNoNan Div DivNoNan RealDiv FloorDiv FloorMod Mod TruncateDiv
    TruncateMod Pow Maximum Minimum SquaredDifference Xdivy Xlogy Xlog1py ClipByValue NextAfter
    Abs Neg Sign Ceil Floor Rint Round Square Sqrt Rsqrt Reciprocal Inv Exp Expm1 Log Log1p
    Sin Cos Tan Asin Acos Atan Atan2 Sinh Cosh Tanh Asinh Acosh Atanh
    Erf Erfc Erfinv Ndtri Lgamma Digamma Polygamma Igamma Igammac Zeta Betainc BesselI0e BesselI1e
    IgammaGradA
    Relu Relu6 LeakyRelu Elu Selu Sigmoid Softplus Softsign
    ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SigmoidGrad SoftplusGrad SoftsignGrad
    TanhGrad SqrtGrad RsqrtGrad ReciprocalGrad InvGrad
    Equal NotEqual ApproximateEqual Less LessEqual Greater GreaterEqual IsFinite IsInf IsNan
    LogicalAnd LogicalOr LogicalNot SelectV2 BitwiseAnd BitwiseOr BitwiseXor Invert LeftShift
    RightShift Cast OnesLike ZerosLike CheckNumerics CheckNumericsV2 Bucketize
    Complex ComplexAbs Real Imag Conj Angle FakeQuantWithMinMaxArgs FakeQuantWithMinMaxArgsGradient
    AsString StringToNumber StringLength StringLower StringUpper StringStrip StringJoin
    StaticRegexReplace StaticRegexFullMatch StringToHashBucket StringToHashBucketFast
    StringToHashBucketStrong
"""
_PARTIAL_OF = {"Sum": SUM, "Max": MAX, "Any": MAX, "Min": MIN, "All": MIN}


@rule(ELEMENTWISE)
def elementwise(site: Site) -> NodePlan | None:
    labels = [from_right(site.rank(index)) for index in range(len(site.inputs))]
    return site.by_labels(labels, max(labels, key=len))


@rule("Select")
def select(site: Site) -> NodePlan | None:
    """Plans a Select, whose condition may be a vector for the first axis."""
    labels = [range(site.rank(index)) for index in range(3)]
    return site.by_labels(labels, labels[1])


@rule("Bitcast")
def bitcast(site: Site) -> NodePlan | None:
    """Plans a Bitcast. Between dtypes of different sizes, the last axis comes or goes."""
    rank = len(site.output_shape)
    labels = [axis if axis < rank else None for axis in range(site.rank(0))]
    return site.by_labels([labels], range(rank))


@rule("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
def matmul(site: Site) -> NodePlan | None:
    flags = ("transpose_a", "transpose_b") if site.node.kind == "MatMul" else ("adj_x", "adj_y")
    batches = [from_right(site.rank(index) - 2) for index in range(2)]
    inputs = [
        [*batch, *(reversed(pair) if site.attribute(flag) else pair)]
        for batch, pair, flag in zip(batches, ("ik", "kj"), flags, strict=True)
    ]
    return site.by_labels(inputs, [*max(batches, key=len), "i", "j"])


@rule("Einsum")
def einsum(site: Site) -> NodePlan | None:
    def labels(term: str, rank: int) -> list[Hashable]:
        head, _, tail = term.partition("...")
        return [*head, *from_right(rank - len(head + tail)), *tail]

    terms, result = site.text("equation").split("->")
    inputs = [labels(term, site.rank(index)) for index, term in enumerate(terms.split(","))]
    return site.by_labels(inputs, labels(result, len(site.output_shape)))


@rule("Sum Mean Max Min All Any Prod EuclideanNorm ArgMax ArgMin")
def reduction(site: Site) -> NodePlan | None:
    split, kind = site.split(0), site.node.kind
    if not split or (axes := site.axes(1, site.rank(0))) is None:
        return None
    if split.axis not in axes:
        keeps_rank = len(site.output_shape) == site.rank(0)
        gone = 0 if keeps_rank else sum(axis < split.axis for axis in set(axes))
        return site.plan({0: split}, split.at(split.axis - gone))
    if kind == "Mean" and site.node.inputs[0].dtype.is_floating:
        return site.plan({0: split}, SUM, trace=_part_of_mean)
    return site.plan({0: split}, _PARTIAL_OF[kind]) if kind in _PARTIAL_OF else None


def _part_of_mean(rows: Rows, node: Node, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
    [own] = node.copy(inputs)
    return [own * rows.share(own.dtype)]


@rule("L2Loss")
def sum_of_squares(site: Site) -> NodePlan | None:
    return site.by_labels([range(site.rank(0))], [])


@rule("BiasAdd BiasAddGrad")
def bias(site: Site) -> NodePlan | None:
    channels = 1 if site.text("data_format") == "NCHW" else site.rank(0) - 1
    labels = [None if axis == channels else axis for axis in range(site.rank(0))]
    return site.by_labels([labels], labels if site.node.kind == "BiasAdd" else [None])
