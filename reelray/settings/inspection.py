"""Settings of the commands that show a workspace or the machine."""

import re
from typing import Self

from pydantic import Field, model_validator

from reelray.settings.base import DeviceSettings, Settings


class StatusSettings(Settings):
    """Show a workspace's feature sets, held-out figures and failed videos.

    Example: reelray status -w ws
    """


class ReportSettings(Settings):
    """Write report.html: one file with the results, their charts and examples, and the settings.

    Example: reelray report -w ws
    """


class DashboardSettings(Settings):
    """Serve optuna-dashboard and TensorBoard on this machine until Ctrl-C, during a job or after it.

    Example: reelray dashboard -w ws
    """

    optuna_port: int | None = Field(None, ge=0, le=65_535, description="By default 8080, or any free port.")
    tensorboard_port: int | None = Field(
        None, ge=0, le=65_535, description="By default 6006, or any free port."
    )


class ServeSettings(DeviceSettings):
    """Serve a page for searching, browsing and predicting, and an HTTP API, until Ctrl-C.

    Example: reelray serve -w ws
    """

    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int | None = Field(None, ge=0, le=65_535, description="By default 8000, or any free port.")
    token: str | None = Field(
        None, description="The secret that every request needs. By default REELRAY_TOKEN, else a random one."
    )
    max_upload_mb: int = Field(2048, ge=1, description="The most that one request may upload.")

    @model_validator(mode="after")
    def _check_token(self) -> Self:
        if self.token is not None and not re.fullmatch(r"[\w.~-]{16,}", self.token, re.ASCII):
            raise ValueError("A token needs 16 or more letters, digits or dashes. Try `openssl rand -hex 16`")
        return self


class DoctorSettings(DeviceSettings):
    """Check this machine, and a workspace or cluster if one is given. Each problem comes with its fix.

    Example: reelray doctor -w ws --repair
    """

    cluster: str | None = Field(
        None, description="A Ray cluster to check, as HOST:PORT or http://HOST:8265. By default RAY_ADDRESS."
    )
    repair: bool = Field(
        False, description="Read the whole workspace, and rebuild what is damaged where that is possible."
    )
