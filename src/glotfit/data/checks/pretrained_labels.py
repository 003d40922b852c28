"""How the data's labels match those of a classifier that glotfit did not train."""

import shlex
from collections.abc import Iterator

from glotfit.data.findings import Finding, counted, finding_at, listed
from glotfit.data.rows.collection import Collection
from glotfit.data.rows.labels import LabelSpace
from glotfit.errors import DataError
from glotfit.terminal import excerpt

_MOST_NAMES_IN_EXAMPLE = 8


def matching_findings(data: Collection, space: LabelSpace) -> Iterator[Finding]:
    """Refuse labels that cannot be the model's, and say what was assumed of the others."""
    file = data.files[0].name
    labels = sorted(data.tally.label_names)
    unknown = [label for label in labels if space.position(label) is None]
    by_number = [label for label in labels if label not in unknown and not space.has_name(label)]
    # Ratings from 1 to 5 are not the outputs 0 to 4, though four of them could pass for that.
    if unknown and (by_number or unknown == labels):
        raise DataError(
            f"{file}: the labels {listed(labels)} do not match the model's, "
            f"which are {listed(space.names)}.\n{_advice(labels, space)}"
        )
    if by_number:
        pairs = [f"{label} is {space.name_of(label)}" for label in by_number[:_MOST_NAMES_IN_EXAMPLE]]
        message = f"the labels are taken as the numbers of the model's outputs: {', '.join(pairs)}."
        if space.is_unnamed:
            yield finding_at("note", file, [], message, quotes=())
        else:
            message += " If the data numbers them otherwise, give --label-names its numbers in this order."
            yield finding_at("warning", file, [], message, quotes=())
    if unknown:
        counts = data.label_counts(space)
        rows = counted(sum(counts[label] for label in unknown), "row")
        message = (
            f"the model has no label {listed(unknown)}, which counts as an error in {rows}. "
            f"Its labels are {listed(space.names)}. If one of them means the same, rename it: "
            "--label-names takes a name for each, in that order."
        )
        yield finding_at("warning", file, [], message, quotes=[listed(unknown)])


def _advice(labels: list[str], space: LabelSpace) -> str:
    advice = "Labels match by name. Give --label-names the data's name for each of the model's, in order"
    if len(labels) == len(space.names) <= _MOST_NAMES_IN_EXAMPLE:
        advice += f": if {excerpt(space.names[0])} means {excerpt(labels[0])} and so on, that is "
        advice += f"--label-names={shlex.quote(','.join(labels))}"
    if space.is_unnamed:
        return f"{advice}\nThe model's files do not say what its outputs mean, but its card may."
    return f"{advice}\nIf the model answers another question, train one on this data."
