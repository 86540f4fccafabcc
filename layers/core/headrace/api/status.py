"""/v1/status"""

from headrace.api.call import Call
from headrace.api.routing import Routes
from headrace.batches.status import status_for
from headrace.domain.reports import StackStatus

routes = Routes()


@routes.add("GET", "/status")
def retrieve_status(call: Call) -> StackStatus:
    """Each model's health, replicas, calls in flight, backlog and rate."""
    return status_for(call.stack, call.caller)
