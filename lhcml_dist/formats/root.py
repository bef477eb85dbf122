"""Columns of a ROOT TTree or RNTuple. Leaves of a leaf list and members of a class are named `branch.member`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from lhcml_dist.errors import format_list, suggest_choice
from lhcml_dist.formats.containers import (
    LIST_PLACEHOLDER,
    OBJECT_PLACEHOLDER,
    ColumnSelector,
    convert_columns,
    repeat_text,
)

_TREE_CLASSES = ("TTree", "TNtuple", "ROOT::RNTuple")
_SCALAR_TYPE = re.compile(r"bool|float|double|(std::)?u?int\d+_t")


@dataclass(frozen=True)
class Column:
    name: str
    key: str
    """The branch's name in uproot."""
    branch: Any
    """A TBranch, or a field of an RNTuple."""
    leaf: str | None = None
    """The member of a leaf list."""

    def find_placeholder(self) -> str | None:
        """Return the placeholder for the column's type, or None for a scalar. No data is read."""
        import awkward

        try:
            if _SCALAR_TYPE.fullmatch(self.branch.typename):  # building a form takes as long as a small read
                return None
            if self.leaf:
                return LIST_PLACEHOLDER if self.branch.interpretation.from_dtype[self.leaf].shape else None
            if _is_tree(self.branch):
                values = awkward.Array(self.branch.interpretation.awkward_form(self.branch.file).length_zero_array())
            else:
                form, field_path = self.branch.to_akform()
                values = awkward.Array(form.length_zero_array())[tuple(field_path)]
        except Exception:  # uproot has several exception types for a class that it cannot interpret
            return OBJECT_PLACEHOLDER
        if values.fields or "union[" in str(values.type):
            return OBJECT_PLACEHOLDER
        return LIST_PLACEHOLDER if values.ndim > 1 else None

    def read_arrays(self, step: int) -> Iterator[Any]:
        """Yield awkward arrays of `step` events."""
        event_count = self.branch.num_entries
        try:
            if _is_tree(self.branch) and step < event_count:  # iterate decompresses each basket only once
                arrays = (chunk[0] for chunk in self.branch.iterate(step_size=step, how=tuple))
            else:
                starts = range(0, max(event_count, 1), step)
                arrays = (self.branch.array(entry_start=start, entry_stop=start + step) for start in starts)
            yield from (array[self.leaf] if self.leaf else array for array in arrays)
        except MemoryError:
            raise
        except Exception as error:  # each decompressor has its own exception types
            raise ValueError(f"branch '{self.name}': {' '.join(str(error).split())[:200]}") from error


def read_root(path: Path, member: str | None, select_columns: ColumnSelector) -> pd.DataFrame:
    with open_tree(path, member) as tree:
        columns, arrays = list_columns(tree), {}
        for name in select_columns(list(columns)):
            if placeholder := columns[name].find_placeholder():
                arrays[name] = repeat_text(placeholder, tree.num_entries)
            else:
                arrays[name] = next(columns[name].read_arrays(max(tree.num_entries, 1))).to_numpy()
        return convert_columns(arrays)


def read_root_schema(path: Path, member: str | None) -> tuple[pd.DataFrame, int]:
    """Return the table without its rows, and its row count. No basket is read."""
    with open_tree(path, member) as tree:
        return pd.DataFrame(columns=list(list_columns(tree))), tree.num_entries


def describe_placeholders(frame: pd.DataFrame) -> list[str]:
    """Return a note on the columns that `read_root` did not read."""
    names = frame.select_dtypes("category").columns
    return [f"branches without one value in each event were not read: {format_list(names, 5)}"] if len(names) else []


@contextmanager
def open_tree(path: Path, member: str | None) -> Iterator[Any]:
    """Open the TTree or RNTuple called `member`, or else the only one in the file."""
    import uproot

    with path.open("rb") as stream, uproot.open(stream) as file:
        classes = file.classnames(cycle=False)
        trees = [name for name, class_name in classes.items() if class_name.startswith(_TREE_CLASSES)]
        if not trees:
            contents = format_list((f"{name} ({class_name})" for name, class_name in classes.items()), 5) or "nothing"
            raise ValueError(f"it has no TTree or RNTuple, and holds {contents}")
        if member is not None and member not in trees:
            raise ValueError(f"it has no tree '{member}'. {suggest_choice(member, trees)}")
        if member is None and len(trees) != 1:
            raise ValueError(f"it holds {len(trees)} trees ({format_list(trees)}). Name one, as in {path.name}:TREE")
        yield file[member or trees[0]]


def list_columns(tree: Any) -> dict[str, Column]:
    """List the branches that have no sub-branches, and each leaf of a leaf list."""
    if not _is_tree(tree):
        return {key: Column(key, key, field) for key, field in tree.items() if not field.keys()}
    columns = []
    for key, branch in tree.items():
        if branch.branches:
            continue
        name = key
        if branch.parent is not tree:  # sub-branches repeat the top branch's name only if that ends with a dot
            prefix = f"{key.partition('/')[0].rstrip('.')}."
            name = prefix + re.sub(r"\[.*", "", branch.name).removeprefix(prefix)
        leaves = [leaf.member("fName") for leaf in branch.member("fLeaves")]
        if len(leaves) > 1:
            columns += [Column(f"{name}.{leaf}", key, branch, leaf) for leaf in leaves]
        else:
            columns.append(Column(name, key, branch))
    return {column.name: column for column in columns}


def _is_tree(node: Any) -> bool:
    """Whether `node` is a TTree or a TBranch, as opposed to a part of an RNTuple."""
    from uproot.behaviors.TBranch import HasBranches

    return isinstance(node, HasBranches)
