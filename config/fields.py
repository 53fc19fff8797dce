"""The building blocks of the models that files are read into."""

import re
from pathlib import Path
from typing import Annotated, ClassVar
from unicodedata import normalize

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    SecretStr,
    ValidationInfo,
    model_validator,
)

from config.errors import Unreadable


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", hide_input_in_errors=True, defer_build=True
    )
    empty_means_default: ClassVar[bool] = True

    @model_validator(mode="before")
    @classmethod
    def _drop_empty(cls, data: object) -> object:
        if not (isinstance(data, dict) and cls.empty_means_default):
            return data
        optional = {f.alias or name for name, f in cls.model_fields.items() if not f.is_required()}
        return {k: v for k, v in data.items() if v is not None or k not in optional}


def _name(text: str) -> str:
    text = normalize("NFC", text)  # so that every site spells an accent the same way
    if not re.fullmatch(r"\w[\w.-]{0,62}", text):
        raise ValueError("expected a name of up to 63 letters, digits, dots, dashes or underscores")
    return text


def beside_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


def _existing(path: Path) -> Path:
    try:
        path.open("rb").close()
    except OSError as error:
        raise Unreadable(path, error.strerror) from None
    return path


def at_least(characters: int) -> AfterValidator:
    def check(secret: SecretStr) -> SecretStr:
        if len(secret.get_secret_value()) < characters:
            raise ValueError(
                f"needs {characters} characters or more; `openssl rand -hex 32` makes one"
            )
        return secret

    return AfterValidator(check)


def as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


ONE_OR_MORE = BeforeValidator(as_list)
Name = Annotated[str, AfterValidator(_name)]
File = Annotated[Path, AfterValidator(beside_file), AfterValidator(_existing)]
