"""Insertion of a pretrained ONNX model into an exported graph."""

from collections.abc import Mapping

import onnx
import onnx_ir


def insert_model(
    host: onnx.ModelProto,
    guest: onnx.ModelProto,
    prefix: str,
    sources: Mapping[str, str],
    destinations: Mapping[str, str],
) -> onnx.ModelProto:
    """Return one model in which `guest` runs between two parts of `host`.

    Args:
        host: a model with an extra output for each input of `guest`, and extra inputs for its
            results. The returned model has neither.
        guest: a model of the same or an earlier opset.
        prefix: is prepended to the names in `guest`, to keep them unique.
        sources: for each input of `guest`, the output of `host` that feeds it.
        destinations: for some outputs of `guest`, the input of `host` that each feeds.
    """
    opset = next(entry.version for entry in host.opset_import if not entry.domain)
    guest = onnx.compose.add_prefix(onnx.version_converter.convert_version(guest, opset), prefix)
    merged = onnx.ModelProto()
    merged.CopyFrom(host)
    graph = merged.graph
    edges = [(source, prefix + name) for name, source in sources.items()]
    edges += [(prefix + name, destination) for name, destination in destinations.items()]
    graph.node.extend(onnx.helper.make_node("Identity", [start], [end]) for start, end in edges)
    graph.node.extend(guest.graph.node)
    graph.initializer.extend(guest.graph.initializer)
    for values, connected_names in ((graph.input, destinations), (graph.output, sources)):
        for value in [value for value in values if value.name in connected_names.values()]:
            values.remove(value)
    model = onnx_ir.from_proto(merged)
    model.graph.sort()
    return onnx_ir.to_proto(model)
