"""What the page may ask of a study. Frames and slices count from 0."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

Index = Annotated[int, Field(ge=0)]
Pixel = Annotated[float, Field(ge=-1e4, le=1e4)]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    subject: str
    version: str  # of the study as the page shows it


class ChoosePhase(Request):
    do: Literal["phase"]
    phase: Literal["ED", "ES"]
    frame: Index | None  # None leaves it to the masks again


class OnSlice(Request):
    stem: str
    frame: Index
    slice: Index


class TakeSlice(OnSlice):
    do: Literal["slice"]
    side: Literal["lv", "rv"]
    inside: bool


class Stroke(OnSlice):
    do: Literal["stroke"]
    outline: Literal["lv", "myocardium", "rv", "la", "ra", "eraser"]
    points: list[tuple[Pixel, Pixel]] = Field(min_length=2, max_length=5000)


class Confirm(Request):
    do: Literal["confirm"]
    flag: str
    confirmed: bool


class GiveBody(Request):
    """What is left out stays as it is, and None goes back to what the table or the headers say."""

    do: Literal["body"]
    height: float | None = None
    weight: float | None = None
    sex: Literal["male", "female"] | None = None


class Undo(Request):
    do: Literal["undo"]


class Write(Request):
    """Keep a conclusion that is not signed yet."""

    do: Literal["write"]
    conclusion: Annotated[str, StringConstraints(strip_whitespace=True, max_length=4000)]


class Sign(Request):
    do: Literal["sign"]
    state: Literal["accepted", "rejected", "open"]
    reader: Annotated[str, StringConstraints(strip_whitespace=True, max_length=64)]


Correction = ChoosePhase | TakeSlice | Stroke | Confirm | GiveBody
Action = Annotated[Correction | Undo | Write | Sign, Field(discriminator="do")]
