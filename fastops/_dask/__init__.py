"""Every rule for running a call on dask arrays, chunk by chunk.

The dispatcher reaches this package through one hook. The modules that hold the rules import dask,
so they are imported only when a call has a dask array among its operands.
"""

from typing import Any

from fastops._dispatch import dispatcher
from fastops._dispatch.request import Request


def _defer(request: Request) -> Any:
    from fastops._dask.calls import defer

    return defer(request)


dispatcher.defer = _defer
