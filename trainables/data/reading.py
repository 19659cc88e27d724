"""Describes how a data set was read, for users to check and for exports to keep."""

from typing import Literal

from pydantic import BaseModel

Role = Literal[
    "target", "group", "number", "category", "date", "text", "input", "segment", "left out"
]


class ColumnRole(BaseModel):
    name: str
    role: Role
    detail: str = ""
    """This says why a column is left out, or what else is notable about it."""


class Reading(BaseModel):
    target: str = ""
    classes: dict[str, int] = {}
    """This counts each class's rows in all splits. It is empty for transcripts."""
    positive: str | None = None
    """The spec names this as the class that F1 is about."""
    no_label: list[str] = []
    """These spellings of the target were found, and taken to mean no label."""
    columns: list[ColumnRole] = []
    encoding: str = "utf-8"
    header: bool | None = None
    time_unit: str | None = None
    validation: int = 0
    """This many validation rows were drawn, before any copies of test rows were removed."""
