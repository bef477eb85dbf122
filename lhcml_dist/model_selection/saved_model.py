"""Fitted models: refitting on all rows, prediction from tables, saving and loading."""

import warnings
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.engines.work import Work
from lhcml_dist.errors import InputError, RunError
from lhcml_dist.formats.sources import Source, is_path
from lhcml_dist.formats.tables import Table, find_tables, read_table
from lhcml_dist.learn.tabular.imported import ImportedEstimator
from lhcml_dist.learn.tabular.models import Dataset, Recipe, combine_predictions, fit_final_model, predict
from lhcml_dist.learn.tabular.pipeline import FittedPipeline, Prediction
from lhcml_dist.model_selection.encoding import Encoding
from lhcml_dist.model_selection.fits import ModelFit
from lhcml_dist.model_selection.model_file import MODEL_SCHEMA, decode_pipelines, encode_pipelines
from lhcml_dist.model_selection.model_format_1 import SCHEMA_MEMBER, read_format_1
from lhcml_dist.model_selection.problem import Problem
from lhcml_dist.model_selection.skops_objects import load_object
from lhcml_dist.runtime.tasks import task
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.artifacts import pack_content, unpack_content
from lhcml_dist.store.run_directory import resolve_saved_file

MODEL_FILE_NAME = MODEL_SCHEMA.file_name
_FORMAT_1_FILE_NAME = "model.skops"
_READ_ERRORS = (
    OSError,
    EOFError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    ImportError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class Model:
    """A fitted classifier or regressor, as returned by `load_model`.

    Attributes
    ----------
    pipelines : list of FittedPipeline
        One pipeline, or the members of an ensemble.
    encoding : Encoding
        The feature columns and the classes.
    threshold : float or None
        If set, a row is predicted positive when the probability of the positive class reaches it.
    about : dict
        The study that trained it, and that study's metadata.
    """

    pipelines: list[FittedPipeline]
    encoding: Encoding
    threshold: float | None = None
    about: dict[str, Any] = field(default_factory=dict)

    def predict(self, data: Any, notes: list[str] | None = None) -> pd.DataFrame:
        """Predict each row of one or more tables.

        Parameters
        ----------
        data : path, list of paths, DataFrame or array
            Tables with the model's feature columns. Columns without names are taken in the model's order.
        notes : list of str, optional
            Receives the readers' notes, such as skipped lines. Without it, each note is issued as a UserWarning.

        Returns
        -------
        DataFrame
            The columns file, row and prediction, and for a classifier a probability `p_CLASS` for each class.

        Raises
        ------
        InputError
            If a table is unreadable or empty, or lacks a column or a value that the model needs.
        """
        frames = []
        for source in find_tables("data", data):
            table = read_table(source)
            for note in table.notes:
                if notes is None:
                    warnings.warn(note, stacklevel=2)
                else:
                    notes.append(note)
            frames.append(self._predict_table(table))
        return pd.concat(frames, ignore_index=True)

    def predict_matrix(self, x: np.ndarray) -> Prediction:
        """Predict from an encoded feature matrix. The labels of a classifier are class indices."""
        predictions = [predict(pipeline, x, len(self.encoding.classes)) for pipeline in self.pipelines]
        prediction = combine_predictions(predictions) if len(predictions) > 1 else predictions[0]
        if self.threshold is None:
            return prediction
        return {**prediction, "labels": (prediction["probabilities"][:, 1] >= self.threshold).astype(int)}

    def save(self, path: Path) -> None:
        """Write the model to `path`, or to model.npz in it if it is a directory."""
        metadata = {"encoding": asdict(self.encoding), "threshold": self.threshold, "about": self.about}
        MODEL_SCHEMA.save(path, {**metadata, "pipelines": encode_pipelines(self.pipelines)})

    def _predict_table(self, table: Table) -> pd.DataFrame:
        columns, classes = self.encoding.columns, self.encoding.classes
        if not table.has_names and len(table.names) == len(columns):
            table.frame.columns = pd.Index(columns)
        if table.frame.empty:
            raise InputError(f"{table.source} has no rows.")
        x = self.encoding.encode_table(table)
        try:
            prediction = self.predict_matrix(x)
        except AttributeError as error:
            if not any(isinstance(pipeline.predictor, ImportedEstimator) for pipeline in self.pipelines):
                raise
            raise InputError(
                f"The model's estimator does not work with the installed libraries: {error}. "
                "Run its job again to refit it."
            ) from error
        except ValueError:
            if not np.isnan(x).any():
                raise
            row, column = np.argwhere(np.isnan(x))[0]
            raise InputError(
                f"{table.source}: column '{columns[column]}' has no value in row {row + 1}, and this model needs one. "
                "Fill or remove that row."
            ) from None
        labels = pd.Index(classes)[prediction["labels"]] if classes else prediction["labels"]
        probabilities = {f"p_{name}": prediction["probabilities"][:, index] for index, name in enumerate(classes)}
        return pd.DataFrame(
            {"file": table.source.name, "row": table.frame.index, "prediction": labels, **probabilities}
        )


@task("model_selection.refit", version=1)
def fit_all_rows(data: Dataset, fit: ModelFit) -> Arrays:
    with warnings.catch_warnings(action="ignore"):
        return pack_content({"pipeline": encode_pipelines(fit_final_model(fit.recipe, data, fit.seed % 2**31))})


def refit_pipelines(work: Work, problem: Problem, recipes: Sequence[Recipe], seed: int) -> list[FittedPipeline]:
    """Fit each recipe on all rows of `problem`. Raises RunError if a fit fails or cannot be serialised."""
    units = [ModelFit(recipe, seed).create_unit(fit_all_rows, problem) for recipe in recipes]
    results, pipelines = work.compute("Refit", units), []
    for unit, recipe in zip(units, recipes, strict=True):
        trust = None if recipe.code else ()  # a job that names user code already runs it
        load_trusted = partial(load_object, trust=trust, source="a stored unit")
        try:
            pipelines.append(decode_pipelines(unpack_content(results[unit.key])["pipeline"], load_trusted))
        except (TypeError, AttributeError, ImportError) as error:
            raise RunError(f"{recipe.name} does not load again once stored: {error}") from error
    return pipelines


def find_model_file(path: str | Path) -> Path:
    """Return the model file of a run directory of any format version. The path of a file is returned as it is."""
    format_1_path = resolve_saved_file(path, _FORMAT_1_FILE_NAME)
    return format_1_path if format_1_path.exists() else resolve_saved_file(path, MODEL_FILE_NAME)


def load_model(out: str | Path, trust: Sequence[str] = ()) -> Model:
    """Load the model that a sweep, collimator or vacuum run saved.

    Parameters
    ----------
    out : str or Path
        The run directory, or its model file.
    trust : sequence of str
        Your own classes or modules that the file may import. Those of scikit-learn and LightGBM are always trusted.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If the file is missing, damaged or from a later release, or holds an untrusted class.
    """
    path = find_model_file(out)
    load_trusted = partial(load_object, trust=trust, source=path)
    try:
        with zipfile.ZipFile(path) as archive:
            if SCHEMA_MEMBER in archive.namelist():  # a skops file is not a NumPy archive, so no migration applies
                return _build_model(*read_format_1(archive, load_trusted))
        with MODEL_SCHEMA.open(path, f"Cannot load a model from {out}") as content:
            return _build_model(decode_pipelines(content["pipelines"], load_trusted), content)
    except InputError:
        raise
    except _READ_ERRORS as error:
        raise InputError(
            f"Cannot load a model from {path}: {error}. Give the directory of a run that saved one."
        ) from None


def load_study_model(path: Any, study: str) -> tuple[Model, list[Source]]:
    """Return the model that the `model` setting names, and its file. Raises InputError unless `study` trained it."""
    if not is_path(path):
        raise InputError("model: give the directory of one earlier run.")
    model = load_model(path)
    if model.about.get("study") != study:
        raise InputError(f"model: {path} was not trained by the {study} study.")
    model_path = find_model_file(path)
    return model, [Source(model_path.name, model_path)]


def _build_model(pipelines: list[FittedPipeline], metadata: dict[str, Any]) -> Model:
    return Model(pipelines, Encoding(**metadata["encoding"]), metadata["threshold"], metadata["about"])
