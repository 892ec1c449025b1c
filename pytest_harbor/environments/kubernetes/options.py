"""Reads the provider's `--harbor-env-option` settings."""

from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pytest_harbor.errors import ConfigError

_NAME = r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$"


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    registry: str = Field(
        pattern=r"^(localhost|[\w-]+(\.[\w-]+)+|[\w.-]+:\d+)(/[a-z0-9._-]+)*$",
        description="a registry that you can push to and the nodes can pull from, as HOST[/PATH]",
    )
    context: str | None = None
    namespace: str | None = Field(None, pattern=_NAME, description="the name of a namespace")
    pull_secret: str | None = Field(None, pattern=_NAME, description="the name of a Secret")
    node_selector: str | None = Field(
        None, pattern=r"^[^=,]+=[^=,]*(,[^=,]+=[^=,]*)*$", description="LABEL=VALUE[,LABEL=VALUE]"
    )
    deadline: int | None = Field(None, gt=0, lt=2**31, description="a whole number of seconds")

    @classmethod
    def read(cls, given: Mapping[str, str]) -> "Options":
        if unknown := sorted(given.keys() - cls.model_fields.keys()):
            raise ConfigError(
                f"the kubernetes provider has no --harbor-env-option {unknown[0]},"
                f" only {', '.join(cls.model_fields)}"
            )
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            raise ConfigError(
                f"--harbor-env-option={name}=... must give {cls.model_fields[name].description}"
            ) from None
