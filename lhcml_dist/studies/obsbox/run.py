"""Execution of an ObsBox job: feature extraction, anomaly detection and clustering."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.learn.oscillations.excursions import ExcursionModel
from lhcml_dist.runtime.libraries import get_library_version
from lhcml_dist.store.files import write_json
from lhcml_dist.store.segments import SegmentStore
from lhcml_dist.studies.base import Outcome, RunContext, Tables
from lhcml_dist.studies.obsbox.catalogue import INDEX_FILE, STORE_DIRECTORY, Catalogue
from lhcml_dist.studies.obsbox.cluster_names import NAMES_FILE, NamedShapes, read_names, write_names
from lhcml_dist.studies.obsbox.detection import Detections, build_variance_table, detect_anomalies, sample_features
from lhcml_dist.studies.obsbox.detector import HYPERPARAMETER_KEYS, Detector, TrainingSample, fit_model
from lhcml_dist.studies.obsbox.extraction import extract_missing_features
from lhcml_dist.studies.obsbox.saved_clusters import SavedClusters
from lhcml_dist.studies.obsbox.settings import ObsboxSettings, StoreProfile


@dataclass(frozen=True)
class SavedInputs:
    """Results of earlier runs. They are loaded in planning, before the run directory's files move to previous/."""

    catalogue: Catalogue | None
    detector: Detector | None
    clusters: SavedClusters | None
    named_shapes: list[NamedShapes]


@dataclass(kw_only=True)
class ObsboxRun(RunContext[ObsboxSettings]):
    saved: SavedInputs
    profile: StoreProfile

    @property
    def device(self) -> str:
        return "cuda" if self.settings.requested_gpus else "cpu"

    def execute(self) -> Outcome:
        self._read_local_names()  # an invalid file should fail before the extraction
        for key, artifact in [("detector", self.saved.detector), ("clustering", self.saved.clusters)]:
            # An input from this run directory has just moved to previous/, but a resumed run needs it here.
            if artifact and not Path(self.inputs[key][0].location).exists():
                artifact.save(self.directory)
        store = SegmentStore((self.directory / STORE_DIRECTORY).absolute())
        catalogue = self.saved.catalogue or self._extract_features(store)
        if catalogue.store == store:
            write_json(self.directory / INDEX_FILE, catalogue.manifest)
        tables = {"triggers": catalogue.build_trigger_table()}
        if self.settings.until != "features":
            samples = sample_features(catalogue, self.settings.seed)
            detections = detect_anomalies(catalogue, self._fit_detector(samples), self.work.progress)
            tables = {**detections.tables, "variance": build_variance_table(samples)}
            if self.settings.until == "cluster":
                tables |= self._cluster_anomalies(detections, catalogue)
        summary = {"until": self.settings.until, "method": self.settings.method, "window": self.settings.window}
        summary |= _count_results(tables)
        return self.create_outcome(_format_verdict(summary, tables), summary, tables)

    def _extract_features(self, store: SegmentStore) -> Catalogue:
        sources, window = self.inputs["files"], self.settings.window
        index, reasons = extract_missing_features(self.work, store, sources, window, self.device, self.profile)
        if not index:
            source, reason = next(iter(reasons.items()))
            raise InputError(f"files: none of the {len(sources)} could be read. {source}: {reason}.")
        self.set_aside |= {source.name: reason for source, reason in reasons.items()}
        # A modified file keeps its name. A file that is named relative to another directory keeps its position.
        names, positions = {source.name for source in sources}, {(segment, position) for _, segment, position in index}
        removed = [
            name
            for name, segment, position in store.read_manifest().get("index", [])
            if name not in names and (segment, position) not in positions
        ]
        if removed:
            self.notes.append(
                f"{len(removed)} files of the last run are not in this one; previous/ still opens their features"
            )
        store.publish_manifest({"window": window, "index": index})
        return Catalogue(store)

    def _fit_detector(self, samples: Mapping[str, TrainingSample]) -> Detector:
        """Fit a model for each beam and plane that the saved detector, if any, lacks."""
        method, window, seed = self.settings.method, self.settings.window, self.settings.seed
        hyperparameters = {key: getattr(self.settings, key) for key in HYPERPARAMETER_KEYS}
        detector = self.saved.detector or Detector(method, window, {}, hyperparameters)
        missing = [name for name in samples if name not in detector.models]
        if missing and self.saved.detector:
            self.notes.append(
                f"the detector has no model for {format_list(missing)}, so those were fitted on these files"
            )
        if missing and method == "paper":
            self.work.record_versions({"sklearn": get_library_version("sklearn")})
        new_models = {name: fit_model(samples[name], method, window, hyperparameters, seed) for name in missing}
        detector = replace(detector, models=detector.models | new_models)
        detector.save(self.directory)
        self.notes += [
            f"the model of {name} was fitted on oscillating bunches and takes them for normal; fit it again"
            for name, model in detector.models.items()
            if isinstance(model, ExcursionModel) and model.is_fitted_on_oscillations(window)
        ]
        return detector

    def _cluster_anomalies(self, detections: Detections, catalogue: Catalogue) -> dict[str, pd.DataFrame]:
        from lhcml_dist.studies.obsbox.clustering import Clusterer

        settings, clusters = self.settings, self.saved.clusters
        clusterer = Clusterer.from_detections(self.work, detections, settings.method, settings.cut, self.device)
        if clusters:
            labels = clusterer.assign_labels(clusters)
        else:
            labels, clusters = clusterer.fit(settings.clusters, settings.exact_limit, settings.seed)
        if clusters:
            clusters.save(self.directory)
        names = clusterer.assign_names(labels, clusters, self.saved.named_shapes + self._read_local_names())
        anomalies = detections.tables["anomalies"].assign(cluster=labels, name=names)
        tables, example_shapes = clusterer.build_tables(anomalies, catalogue)
        write_names(self.directory / NAMES_FILE, tables["clusters"], example_shapes)
        return tables

    def _read_local_names(self) -> list[NamedShapes]:
        path = self.directory / NAMES_FILE
        return read_names(path) if path.exists() else []


def _count_results(tables: Tables) -> dict[str, Any]:
    counts = {"triggers": tables["triggers"]["file"].nunique(), "series": int(tables["triggers"]["bunches"].sum())}
    if "anomalies" in tables:
        counts |= {"anomalous_triggers": tables["anomalies"]["file"].nunique(), "anomalies": len(tables["anomalies"])}
    if "clusters" in tables:
        counts["clusters"] = int((tables["clusters"]["cluster"] > 0).sum())
    return counts


def _format_verdict(summary: Mapping[str, Any], tables: Tables) -> str:
    if "anomalies" not in summary:
        return "Stored the features of {series:,} bunches from {triggers:,} triggers.".format(**summary)
    if not summary["anomalies"]:
        return "All quiet: no anomaly among {series:,} bunches in {triggers:,} triggers.".format(**summary)
    template = "{anomalous_triggers:,} of {triggers:,} triggers hold anomalies: {anomalies:,} of {series:,} bunches"
    verdict = template.format(**summary)
    if "clusters" not in summary:
        return f"{verdict}."
    verdict += ", in 1 cluster." if summary["clusters"] == 1 else f", in {summary['clusters']} clusters."
    names = tables["clusters"]["name"].dropna().unique()
    if len(names):
        verdict += f" Recognised: {format_list(names, 6)}."
    if unassigned_count := int((tables["anomalies"]["cluster"] < 0).sum()):
        verdict += f" {unassigned_count:,} are like none of the saved clusters."
    return verdict
