"""The routes of a runtime, by capability id."""

from collections.abc import Collection

from piecework_schemas.errors import did_you_mean


def require_each_routed(capability_ids: Collection[str], routed: Collection[str]) -> None:
    """A route may outlive its capability, so that a seller can delete one in a single place."""
    for capability_id in capability_ids:
        if capability_id not in routed:
            spare = [other for other in routed if other not in capability_ids]
            raise ValueError(
                f'runtime.routes has no entry for the capability "{capability_id}". Add one.'
                + did_you_mean(capability_id, spare)
            )
