"""Write an encoding into an ONNX graph, and build that graph's inputs."""

from dataclasses import replace
from typing import Any

from .._onnx.graph import Graph, GraphEntries, GraphRows
from .encoding import Encoding
from .graph_steps import Feed, cross_entries
from .kinds import Field
from .table_layout import TableLayout


def _exported_fields(encoding: Encoding, columns: list[int] | None) -> list[Field]:
    if not isinstance(encoding.layout, TableLayout):
        raise ValueError("ONNX export needs a model that was fitted on raw columns, not features.")
    fields = encoding.layout.fields
    return fields if columns is None else [fields[at] for at in encoding.fields_of(columns)]


def encode_in_graph(
    encoding: Encoding, graph: Graph, columns: list[int] | None = None
) -> GraphRows:
    """Do what `encode` does or, for some columns, what `encode_columns` does."""
    vocabulary = encoding.vocabulary
    rows = GraphRows(graph, [], vocabulary.fields)
    fields = _exported_fields(encoding, columns)
    for field in fields:
        try:
            rows.entries.extend(field.to_graph(graph, vocabulary, encoding.column_names))
        except ValueError as error:
            raise ValueError(
                f"Column {field.name!r} cannot be exported: {error}. Drop it, or read it in "
                "another way with FieldEncoder(kinds=)."
            ) from None
    if columns is not None:
        return rows

    def entries_of(member: int) -> GraphEntries:
        if fields[member].multi_valued:
            return rows.joined(member)
        return GraphEntries(member, rows.strongest(member), None)

    for cross, members in enumerate(encoding.crosses, len(fields)):
        rows.entries.append(cross_entries(cross, list(map(entries_of, members)), rows, vocabulary))
    return rows


def graph_inputs(encoding: Encoding, X: Any, columns: list[int] | None = None) -> Feed:
    """Return the inputs that `encode_in_graph` declares, from conformed rows."""
    fields = _exported_fields(encoding, columns)
    table = replace(X, names=encoding.column_names)
    return {name: cells for field in fields for name, cells in field.feed(table).items()}
