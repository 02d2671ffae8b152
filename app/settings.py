"""Every setting. Each is also a FACTPATCH_* variable, and this is the only place that reads them."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from factpatch.app.schemas.common import LANES, Lane, check_name
from factpatch.app.schemas.endpoints import Endpoint

PREFIX = "FACTPATCH_"
T = TypeVar("T")


def _split(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.startswith("["):
        return json.loads(value)
    return [part.strip() for part in value.split(",") if part.strip()]


def _named_source(text: str) -> str:
    name, _, source = text.partition("=")
    if not source:
        raise ValueError("write it as NAME=SOURCE, such as gpt2=openai-community/gpt2")
    check_name(name)
    return text


def _artifacts_url(url: str) -> str:
    if "://" in url.removeprefix("file://") and not re.fullmatch(r"s3://[\w.-]+(/.*)?", url, re.ASCII):
        raise ValueError("give a folder's path, a file:// URL or s3://BUCKET/PREFIX")
    return url


Listed = Annotated[list[T], NoDecode, BeforeValidator(_split)]
Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    allow_unauthenticated: bool = False
    allowed_hosts: Listed[str] = Field(default_factory=list)
    workers: NonNegativeInt = 2
    model: Listed[Annotated[str, AfterValidator(_named_source)]] = Field(default_factory=list)
    model_roots: Listed[Folder] = Field(default_factory=lambda: [Path()])
    max_body_mb: PositiveFloat = 64
    max_upload_mb: PositiveFloat = 4096
    max_queued: PositiveInt = 10_000
    max_requests_per_second: PositiveFloat = 500

    data_dir: Folder = Path("factpatch-data")
    database_url: str | None = None
    redis_url: Annotated[str, Field(pattern=r"^(redis|rediss|unix)://")] | None = None
    artifacts_url: Annotated[str, AfterValidator(_artifacts_url)] | None = None

    lanes: Annotated[Listed[Lane], Field(min_length=1)] = Field(default_factory=lambda: list(LANES))
    worker_models: Listed[Annotated[str, AfterValidator(check_name)]] = Field(default_factory=list)
    worker_host: str = "127.0.0.1"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    prepare: bool = True
    threads: PositiveInt | None = None
    model_memory_gb: PositiveFloat | None = None
    artifact_memory_gb: PositiveFloat | None = None
    endpoints: dict[str, Endpoint] = Field(default_factory=dict)
    embedding_model: str = "sentence-transformers/all-MiniLM-L6-v2"

    lease_seconds: Annotated[float, Field(ge=2)] = 30
    stall_seconds: PositiveFloat = 1800
    cancel_seconds: PositiveFloat = 60
    grace_hours: Annotated[float, Field(ge=1)] = 72
    event_days: PositiveFloat = 30
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["text", "json"] = "text"

    @property
    def startup_models(self) -> dict[str, str]:
        return dict(entry.split("=", 1) for entry in self.model)

    @property
    def roots(self) -> list[Path]:
        """Where folder sources may lie. A folder that the operator names at start-up is allowed too."""
        named = (Path(source).expanduser().resolve() for source in self.startup_models.values())
        return [*self.model_roots, *filter(Path.is_dir, named)]

    @property
    def sqlite_file(self) -> Path:
        return self.data_dir / "factpatch.db"

    @property
    def bucket_url(self) -> str | None:
        return self.artifacts_url if (self.artifacts_url or "").startswith("s3://") else None

    @property
    def artifacts_folder(self) -> Path:
        if self.artifacts_url is None or self.bucket_url:
            return self.data_dir / "artifacts"
        return Path(self.artifacts_url.removeprefix("file://"))

    def environment(self) -> dict[str, str]:
        """The variables from which a child process reads these same settings."""
        return {
            PREFIX + name.upper(): value if isinstance(value, str) else json.dumps(value)
            for name, value in self.model_dump(mode="json", exclude_none=True).items()
        }
