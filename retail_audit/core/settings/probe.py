"""What a user chooses for a what-if probe."""

from dataclasses import dataclass

from retail_audit.core.files import FilePath
from retail_audit.core.settings.fields import Settings, setting


@dataclass(frozen=True, kw_only=True)
class ProbeSettings(Settings):
    """Which of a run's decisions are asked again."""

    decisions: int = setting(200, min=2, limit=10_000, help="How many decisions each test asks again.")
    seed: int = setting(0, help="The seed for the choice of decisions, and for the random choices in them.")
    template: FilePath | None = setting(None, help="For the wording test: another Jinja template for the prompt.")
