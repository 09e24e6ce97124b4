"""The options that both stoppers take."""

from typing import Annotated

from pydantic import Field

from gepa_stoppers import Duration

Name = Annotated[str, Field(min_length=1, description="Runs that give the same name share it.")]
Url = Annotated[
    str | None, Field(description="A redis://, rediss:// or unix:// URL. By default, $REDIS_URL.")
]
Patience = Annotated[
    Duration, Field(description="Seconds that Redis may be away before the run is interrupted.")
]
