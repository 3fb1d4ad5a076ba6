"""The cores and GPUs that are held for the workers of one try at a long trial.

Ray keeps them until the whole sweep ends, even if the actor that asked for them has died.
"""

import uuid

from ray import PlacementGroupID
from ray.util import placement_group, placement_group_table, remove_placement_group
from ray.util.placement_group import PlacementGroup


def reserve(attempt: str, bundles: list[dict[str, float]]) -> PlacementGroup:
    """Ask for all of these resources at once, on as few machines as possible."""
    # Ray Train asks again after each minute of waiting, and no two requests may have the same name.
    return placement_group(bundles, strategy="PACK", name=f"{_prefix(attempt)}{uuid.uuid4().hex}")


def release(attempt: str) -> None:
    """Give back whatever the attempt still holds or waits for."""
    for group in placement_group_table().values():
        if group["name"].startswith(_prefix(attempt)) and group["state"] != "REMOVED":
            remove_placement_group(PlacementGroup(PlacementGroupID.from_hex(group["placement_group_id"])))


def _prefix(attempt: str) -> str:
    return f"optdom-{attempt}-"
