"""Rules for ops that read or add at indices."""

from collective_strategy.partition.layouts import SUM, NodePlan
from collective_strategy.partition.rules.site import Site, rule


def _named(name: str, count: int) -> list[tuple[str, int]]:
    return [(name, axis) for axis in range(count)]


@rule("GatherV2")
def gather(site: Site) -> NodePlan | None:
    axes, batch = site.axes(2, site.rank(0) or 1), site.attribute("batch_dims")
    if not axes:
        return None
    batch += site.rank(1) if batch < 0 else 0
    table, ids = list(range(site.rank(0))), _named("ids", site.rank(1) - batch)
    before, after = table[: axes[0]], table[axes[0] + 1 :]
    return site.by_labels(
        [[*before, None, *after], [*table[:batch], *ids]], [*before, *ids, *after]
    )


@rule("ResourceGather LookupTableFindV2")
def look_up(site: Site) -> NodePlan | None:
    split = site.split(1)
    if site.node.kind == "ResourceGather" and site.attribute("batch_dims"):
        return None
    has_default_for_each_key = site.node.kind == "LookupTableFindV2" and site.rank(2) > 0
    return None if not split or has_default_for_each_key else site.plan({1: split}, split)


@rule("GatherNd ResourceGatherNd")
def gather_nd(site: Site) -> NodePlan | None:
    places, depth = _named("ids", site.rank(1) - 1), site.shape(1)[-1]
    if depth is None:
        return None
    rest = _named("slice", len(site.output_shape) - len(places))
    table = [*[None] * depth, *rest] if site.node.kind == "GatherNd" else []
    return site.by_labels([table, [*places, None]], [*places, *rest])


@rule("OneHot")
def one_hot(site: Site) -> NodePlan | None:
    labels, axis = list(range(site.rank(0))), site.attribute("axis") % (site.rank(0) + 1)
    return site.by_labels([labels], [*labels[:axis], None, *labels[axis:]])


@rule("UnsortedSegmentSum")
def segment_sum(site: Site) -> NodePlan | None:
    data = list(range(site.rank(0)))
    return site.by_labels([data, data[: site.rank(1)]], [None, *data[site.rank(1) :]])


@rule("ScatterNd")
def scatter_nd(site: Site) -> NodePlan | None:
    places = _named("ids", site.rank(0) - 1)
    updates = [*places, *[None] * (site.rank(1) - len(places))]
    return site.by_labels([[*places, None], updates], [])


@rule("Bincount DenseBincount")
def bincount(site: Site) -> NodePlan | None:
    split = site.split(0, 2)
    if not split:
        return None
    needs = {0: split} if 0 in site.shape(2) else {0: split, 2: split}  # Weights may be empty.
    if site.node.kind == "DenseBincount" and site.rank(0) == 2 and split.axis == 0:
        return site.plan(needs, split)
    is_binary = site.node.kind == "DenseBincount" and site.attribute("binary_output")
    return None if is_binary else site.plan(needs, SUM)
