"""The two records that glotfit stores: `run.json` in a run, and `glotfit.json` in a model folder."""

import os
from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from glotfit.errors import ModelError, RunError
from glotfit.storage import disk

RUN_FORMAT = 3
MODEL_FORMAT = 2
# Only a blend has the next formats, so that an older glotfit refuses it and still opens every other run.
BLEND_RUN_FORMAT = 4
BLEND_MODEL_FORMAT = 3
BLEND = "blend"  # a blend's `head`
MODEL_INFO = "glotfit.json"
EXPORT_INFO = "export.json"  # an export's: the keys of glotfit.json, and those of its format


class StoredRecord(BaseModel):
    """Keys that this class does not declare are kept, so that writing a record back loses none."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    usual_format: ClassVar[int]  # an older record is upgraded to it
    newest_format: ClassVar[int]
    format_version: int

    @classmethod
    def read(cls, path: Path) -> Self:
        values = disk.read_json(path)
        if not isinstance(values, dict) or not isinstance(values.get("format_version"), int):
            raise RunError(f"{path} was not written by glotfit, or is damaged: it has no format version.")
        if values["format_version"] > cls.newest_format:
            raise RunError(
                f"{path} has format {values['format_version']}, and this glotfit reads up to "
                f"{cls.newest_format}.\nUpgrade glotfit to open it. Nothing was changed."
            )
        if values["format_version"] < cls.usual_format:
            values = cls._upgraded(values, path.parent) | {"format_version": cls.usual_format}
        return cls.parse(values, str(path))

    @staticmethod
    @abstractmethod
    def _upgraded(values: dict[str, Any], folder: Path) -> dict[str, Any]:
        """The keys that an older release wrote in this folder, as today's."""

    @classmethod
    def parse(cls, values: dict[str, Any], where: str = MODEL_INFO) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            raise RunError(
                f"{where} is damaged at {key}: {problem['msg']}. Restore it from a copy."
            ) from None

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)


class BlendMember(BaseModel):
    name: str  # of the run that it came from
    weight: float
    base: dict[str, Any]  # as in its own record


class ModelInfo(StoredRecord):
    """What glotfit needs of a model beyond the ecosystem's own files. Each task's subclass adds its keys."""

    usual_format = MODEL_FORMAT
    newest_format = BLEND_MODEL_FORMAT

    task: str
    columns: dict[str, Any] = {}  # the roles of the training data's columns
    languages: dict[str, int] = {}  # its texts in each language, which settle the doubtful ones that it meets
    base: dict[str, Any] | None = None  # the starting model's name and licence
    max_length: int | None = None
    members: list[BlendMember] = []  # of a blend

    @staticmethod
    def _upgraded(values: dict[str, Any], folder: Path) -> dict[str, Any]:
        from glotfit.runs import migrate

        return migrate.upgraded_model(values)

    @property
    def export_format(self) -> str | None:
        """Such as "onnx", if this record is an export's."""
        export = (self.model_extra or {}).get("export")
        return export.get("format") if isinstance(export, dict) else None

    @property
    def member_names(self) -> list[str]:
        """The subfolders of a blend that hold its members."""
        return [f"member-{number}" for number in range(1, len(self.members) + 1)]

    def member_folders(self, folder: Path) -> list[Path]:
        return [folder / name for name in self.member_names]

    @classmethod
    def of(cls, info: "ModelInfo") -> Self:
        """`info` as this subclass, which checks the task's own keys."""
        return cls.parse(info.to_json())


class SplitSummary(BaseModel):
    rows: int
    fingerprint: str


class RunRecord(StoredRecord):
    """What a run was asked to do, with which data and on what machine."""

    usual_format = RUN_FORMAT
    newest_format = BLEND_RUN_FORMAT

    task: str
    id: str
    created: str
    versions: dict[str, str]
    hardware: dict[str, Any]
    git_commit: str | None
    requested: dict[str, Any]  # the settings that the user gave
    data: dict[str, SplitSummary]
    check: dict[str, Any]  # what `glotfit check` found
    # Whether the model's family had no fast path when the run began. A checkpoint fits only its own path.
    plain: bool = False
    sources: dict[str, int] = {}  # a checksum of the weights that it started from or learned from, by setting
    files: list[str] = []  # the run's files, apart from those with fixed names
    result_checksums: dict[str, int] = {}  # of the results as they were written, so that an edit shows
    migration: dict[str, Any] | None = None  # what `migrate` keeps of a run that an older release began
    # The settings that change while a finished run is trained further. They join config.toml at the end.
    extension: dict[str, Any] | None = None
    members: list[str] = []  # of a blend: the names of the runs that it was made of

    @staticmethod
    def _upgraded(values: dict[str, Any], folder: Path) -> dict[str, Any]:
        from glotfit.runs import migrate

        try:
            return migrate.upgraded_run(values, folder)
        except (KeyError, TypeError, AttributeError):
            raise RunError(f"{folder / 'run.json'} is damaged. Restore it from a copy.") from None


def find_model_info(folder: Path) -> ModelInfo | None:
    """None for a model that glotfit did not save."""
    path = folder / MODEL_INFO
    return ModelInfo.read(path) if path.is_file() else None


def find_export_info(folder: Path) -> ModelInfo | None:
    """The record of an export that is no model folder, as those for ONNX and CTranslate2 are not."""
    path = folder / EXPORT_INFO
    if not os.path.isfile(path) or (folder / MODEL_INFO).exists():  # noqa: PTH113 - the name may be too long
        return None
    values = disk.read_json(path)
    if not isinstance(values, dict) or not {"format_version", "export"} <= values.keys():
        return None  # another program's file of that name
    info = ModelInfo.read(path)
    return None if info.export_format == "hf" else info


def refuse_blend(folder: Path) -> None:
    """For a command that needs a single network."""
    info = find_model_info(folder)
    if info and info.members:
        raise ModelError(
            f"{folder} is a blend of {len(info.members)} models, and this needs a single one.\n"
            f"Give one of its members, such as {info.member_folders(folder)[0]}. "
            "`glotfit distill` turns a blend of classifiers into one model."
        )


def read_model_info(folder: Path) -> ModelInfo:
    info = find_model_info(folder)
    if info is None:
        raise RunError(f"{folder} has lost its {MODEL_INFO}. Restore it from a copy.")
    return info
