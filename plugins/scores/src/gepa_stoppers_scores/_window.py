from typing import Annotated

from pydantic import Field

from gepa_stoppers import Count

# A score is kept for each iteration in a window, so there is a limit to how long one can be.
Window = Annotated[Count, Field(le=1_000_000, description="How many iterations to look back.")]
