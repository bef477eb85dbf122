"""ATLAS Good Run Lists. Ranges are inclusive."""

from collections.abc import Iterable, Mapping
from xml.etree import ElementTree

import numpy as np

from lhcml_dist.errors import InputError
from lhcml_dist.formats.sources import Source
from lhcml_dist.store.remote import open_local_copy

type GoodRuns = Mapping[int, frozenset[int]]
"""Luminosity blocks by run."""

MAX_LUMINOSITY_BLOCK = 20_000
_MAX_FILE_BYTES = 64 << 20
_XML_PROLOG = """<?xml version="1.0" ?>
<!DOCTYPE LumiRangeCollection SYSTEM "http://atlas-runquery.cern.ch/LumiRangeCollection.dtd">
"""


def read_good_runs(sources: Iterable[Source]) -> GoodRuns:
    """Return the union of the lists. A range without `End` extends to the maximum luminosity block."""
    blocks_by_run: dict[int, set[int]] = {}
    for source in sources:
        try:
            for collection in _read_collections(source):
                blocks = blocks_by_run.setdefault(int(collection.findtext("Run") or "none"), set())
                for block_range in collection.iter("LBRange"):
                    start, end = int(block_range.get("Start", 1)), int(block_range.get("End", MAX_LUMINOSITY_BLOCK))
                    blocks.update(range(max(start, 0), min(end, MAX_LUMINOSITY_BLOCK) + 1))
        except OSError as error:
            raise InputError(f"grl: cannot read {source}: {error.strerror or error}.") from error
        except (ValueError, LookupError, ElementTree.ParseError) as error:
            raise InputError(f"grl: {source} is not a Good Run List: {error}.") from None
    return {run: frozenset(blocks) for run, blocks in blocks_by_run.items()}


def _read_collections(source: Source) -> list[ElementTree.Element]:
    with open_local_copy(source.location) as path:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {_MAX_FILE_BYTES >> 20} MB")
        root = ElementTree.fromstring(path.read_bytes().lstrip())
    if not (collections := list(root.iter("LumiBlockCollection"))):
        raise ValueError("it has no LumiBlockCollection")
    return collections


def get_good_run_mask(good_runs: GoodRuns, runs: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Return a mask of the (run, block) pairs that are in `good_runs`."""
    is_good = np.zeros(len(runs), bool)
    for run in np.unique(runs).tolist():
        is_in_run = runs == run
        is_good[is_in_run] = np.isin(blocks[is_in_run], list(good_runs.get(run, ())))
    return is_good


def format_good_runs_xml(good_runs: GoodRuns, name: str) -> str:
    """Serialize `good_runs` as an XML Good Run List called `name`."""
    runs = sorted(run for run, blocks in good_runs.items() if blocks)
    root = ElementTree.Element("LumiRangeCollection")
    named_range = ElementTree.SubElement(root, "NamedLumiRange")
    ElementTree.SubElement(named_range, "Name").text = name
    ElementTree.SubElement(named_range, "Version").text = "2.1"
    ElementTree.SubElement(named_range, "Metadata", Name="RunList").text = ",".join(map(str, runs))
    for run in runs:
        collection = ElementTree.SubElement(named_range, "LumiBlockCollection")
        ElementTree.SubElement(collection, "Run").text = str(run)
        blocks = np.array(sorted(good_runs[run]))
        for block_range in np.split(blocks, np.flatnonzero(np.diff(blocks) > 1) + 1):
            ElementTree.SubElement(collection, "LBRange", Start=str(block_range[0]), End=str(block_range[-1]))
    ElementTree.indent(root, "   ")
    return f"{_XML_PROLOG}{ElementTree.tostring(root, encoding='unicode')}\n"
