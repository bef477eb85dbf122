"""Plans a calorimeter job from its settings, the headers of its tables and any saved model."""

from dataclasses import replace
from functools import partial

from lhcml_dist.engines.resources import Needs, Resources, choose_device
from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.headers import read_header
from lhcml_dist.formats.sources import Source, exclude_sources, find_sources, is_path
from lhcml_dist.formats.tables import find_tables, is_text, normalize_name
from lhcml_dist.store.run_directory import resolve_saved_file
from lhcml_dist.studies.base import Inputs, Plan
from lhcml_dist.studies.lar.artifact import MONITOR_FILE
from lhcml_dist.studies.lar.execution import GOOD_RUNS_FILE, LarRun, require_blocks, require_times
from lhcml_dist.studies.lar.intervals import find_bound_columns
from lhcml_dist.studies.lar.layout import Layout
from lhcml_dist.studies.lar.model import ModelConfig
from lhcml_dist.studies.lar.monitor import load_monitor
from lhcml_dist.studies.lar.settings import LarSettings

_TABLE_NAMES = ("events", "windows", "blocks", "files", "epochs", "histogram", "timeline", "examples")
_PROCESS_BYTES, _MAX_SERIES_BYTES = 700_000_000, 4 * 10**9


def plan(settings: LarSettings, resources: Resources) -> Plan:
    inputs, device = find_inputs(settings), choose_device(settings.device, resources)
    names = {str(role): name for role, name in [*settings.names.items(), ("time", settings.time)] if name}
    layout, saved_monitor = Layout(names, settings.columns, settings.exclude, settings.timezone), None
    if settings.model is not None:
        if not is_path(settings.model):
            raise InputError("model: give the directory of one earlier run.")
        saved_monitor = load_monitor(settings.model)
        inputs["model"] = [Source(MONITOR_FILE, resolve_saved_file(settings.model, MONITOR_FILE))]
        _validate_against_model(settings, saved_monitor.model.config)
        saved_layout = saved_monitor.model.config.layout
        timezone = settings.timezone if "timezone" in settings.model_fields_set else saved_layout.timezone
        layout = replace(saved_layout, names={**saved_layout.names, **names}, timezone=timezone)
    _validate_headers(inputs, layout)
    max_file_size = max(source.size for key in ("train", "data") for source in inputs.get(key, []))
    worker_memory = _PROCESS_BYTES + min(2 * max_file_size, _MAX_SERIES_BYTES)
    needs = Needs(_PROCESS_BYTES, worker_memory, settings.gpus_per_worker if device == "cuda" else 0)
    outputs = [MONITOR_FILE, GOOD_RUNS_FILE, *(f"{name}.parquet" for name in _TABLE_NAMES)]
    create_run = partial(LarRun, settings, inputs, resources, device=device, layout=layout, saved_monitor=saved_monitor)
    return Plan(inputs, needs, outputs, lambda work, directory: create_run(work, directory).execute())


def find_inputs(settings: LarSettings) -> dict[str, list[Source]]:
    """List the sources of each input setting. A table of `bursts` that lies among `train` or `data` is not data."""
    inputs = {} if settings.bursts is None else {"bursts": find_tables("bursts", settings.bursts)}
    for key, value in (("train", settings.train), ("data", settings.data)):
        if value is not None:
            sources = find_tables(key, value)
            inputs[key] = exclude_sources(sources, inputs.get("bursts", [])) or sources
    if settings.grl is not None:
        inputs["grl"] = find_sources("grl", settings.grl, lambda path: path.suffix.lower() == ".xml")
    return inputs


def _validate_against_model(settings: LarSettings, config: ModelConfig) -> None:
    """Reject explicit settings that contradict the saved model."""
    for key in ("method", "window", "hidden", "latent"):
        value, trained_value = getattr(settings, key), getattr(config, key)
        if key in settings.model_fields_set and value != trained_value:
            raise InputError(f"{key}={value}, but the model was trained with {trained_value}. Leave it out.")
    requested_channels = set(map(normalize_name, settings.columns or config.channels))
    if requested_channels - set(map(normalize_name, settings.exclude)) != set(map(normalize_name, config.channels)):
        raise InputError(f"The model was trained on {format_list(config.channels)}. Leave columns and exclude out.")


def _validate_headers(inputs: Inputs, layout: Layout) -> None:
    """Reject columns that are missing from `bursts` or from the first file of `train`."""
    for source in inputs.get("bursts", []):
        if header := read_header(source):
            find_bound_columns(header.names, source)
    for source in inputs.get("train", [])[:1]:
        # A header omits the pandas index, which in-memory data and binary files may use for the times.
        if source.path and (header := read_header(source)) and "index" not in layout.names.values():
            roles = layout.resolve_roles(header.names, source)
            layout.select_channels(header.names, roles, source)
            if "bursts" in inputs and is_text(source.path):
                require_times(source, roles)
            if "grl" in inputs:
                require_blocks(source, roles)
