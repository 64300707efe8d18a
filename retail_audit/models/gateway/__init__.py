"""The gateway on 127.0.0.1, through which an agent's own client reaches one hosted service.

A call comes in at `server`, is checked by the run's `session`, and is passed on by `relay`. `parse_calls` makes its
record, and `ledger` tells which decision that belongs to. To pass on another kind of call, add a row in `routes`.
"""

import os
from typing import TYPE_CHECKING

from retail_audit.core.errors import require_extra

if TYPE_CHECKING:  # It needs an extra.
    from retail_audit.models.gateway.server import Gateway


def the_gateway() -> "Gateway":
    """This process's gateway, which starts listening when it is first asked for."""
    require_extra("--gateway", "api", "httpx2", "uvicorn")
    from retail_audit.models.gateway.server import gateway_of

    return gateway_of(os.getpid())
